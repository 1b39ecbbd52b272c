"""Person ids, and the visit log."""
