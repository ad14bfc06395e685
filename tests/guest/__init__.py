"""A virtual GPU host with a real kernel and systemd, for tests that restart, unload and reboot."""
