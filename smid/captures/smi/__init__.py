"""Reads the output of `nvidia-smi -q`, as XML or as text."""
