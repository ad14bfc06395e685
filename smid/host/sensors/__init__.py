"""Reads fans and power supplies."""
