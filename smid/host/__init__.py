"""Readers of the host: NVML, the kernel log, sysfs, processes and sensors."""
