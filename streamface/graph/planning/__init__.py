"""Validates a pipeline, orders its stages, and assigns them to workers."""
