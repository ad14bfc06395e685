"""A fleet in simulated time, with the real decision code on each node."""
