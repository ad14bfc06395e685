"""Readers of the host: NVML, the kernel log, sysfs, services and saved captures."""
