"""Publishers. Each moves one target toward the present state."""
