"""Loads checks and remediations, and runs those that are not smid's own: plug-ins, scripts and patterns."""
