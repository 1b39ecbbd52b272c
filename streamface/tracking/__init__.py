"""Landmark tracking by Gabor phase, and the life cycle of tracks."""
