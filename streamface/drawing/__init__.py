"""Renders overlays directly into the YUV planes of an image."""
