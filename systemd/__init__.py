"""The unit and the first settings that `smid install` writes, installed as smid.systemd."""
