"""Sparse coding, dictionary learning and the classifiers built on them.

Signals are rows, and so are a dictionary's atoms: `signals ≈ codes @ atoms`.
"""
