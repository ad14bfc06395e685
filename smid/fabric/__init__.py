"""The switch tree between nodes, and the forms in which schedulers read it."""
