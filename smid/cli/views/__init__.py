"""Renders what the commands print."""
