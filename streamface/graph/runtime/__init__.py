"""Executes a plan: supervision, source scheduling and the worker loop."""
