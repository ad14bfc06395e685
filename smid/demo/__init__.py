"""A simulated host, for the demo and for machines without an accelerator."""
