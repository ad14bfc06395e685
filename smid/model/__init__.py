"""The values that flow through smid. Nothing here does I/O."""
