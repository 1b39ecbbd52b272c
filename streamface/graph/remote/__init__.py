"""Runs stages on another machine: the client, and `streamface worker`'s server."""
