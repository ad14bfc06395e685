"""The schedulers that a node can belong to, behind one protocol."""
