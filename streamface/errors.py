"""Errors that a user can act on. The command line prints them as one line, with no traceback."""


class StreamfaceError(Exception):
    """The job failed (exit status 1). The message names the cause and the remedy."""


class UsageError(StreamfaceError):
    """The arguments, options or pipeline are invalid (exit status 2)."""
