"""Face detection: proposals, and their verification by the landmark network."""
