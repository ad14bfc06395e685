"""NVML, kept in a child process because it hangs, crashes and holds the GPUs open."""
