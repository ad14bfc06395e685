"""What smid keeps across restarts, in SQLite."""
