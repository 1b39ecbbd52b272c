"""Carries frames between processes: sockets, the codec and shared memory."""
