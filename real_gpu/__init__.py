"""`make real-gpu`: smid on a real GPU host, held against nvidia-smi."""
