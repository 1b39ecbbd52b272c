"""Gabor wavelets: jets, displacement from their phase, and image reconstruction."""
