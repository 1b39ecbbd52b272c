"""Batch analysis of recordings (locally or on a Ray cluster), and of cameras on a Ray cluster."""
