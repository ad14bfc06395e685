"""smid's own active tests of GPUs: CUDA kernels, run through the host's libcuda in child processes."""
