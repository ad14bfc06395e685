"""What to do about incidents: ladders, guards and the step runner."""
