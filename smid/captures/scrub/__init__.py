"""Makes a snapshot fit to share."""
