"""What runs on the host: services, jobs, pods, and the holders of devices."""
