"""Stages, pipelines, workers and the transport between them. Independent of face analysis."""
