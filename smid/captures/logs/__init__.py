"""Reads kernel messages out of saved logs."""
