"""Saved input: kernel logs, the output of nvidia-smi, and snapshots."""
