"""What the node has and how it is used: labels, topology and vitals."""
