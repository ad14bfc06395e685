"""The outputs that tell people."""
