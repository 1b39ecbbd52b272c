"""The built-in stages: thin adapters between the graph and the array code."""
