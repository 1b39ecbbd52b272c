"""Wildcard expansion for Windows, whose shells do not expand arguments.

Click's own expansion also substitutes `$NAME` and `%NAME%`, which corrupts passwords in URLs.
"""

import glob
import os


def expand_wildcards(arguments: list[str]) -> list[str]:
    """Expand a leading `~`, and `*`, `**` and `?`. URLs and unmatched patterns are unchanged."""
    expanded_arguments = []
    for argument in map(os.path.expanduser, arguments):
        matches = []
        if "://" not in argument and ("*" in argument or "?" in argument):
            # Brackets are ordinary characters in Windows file names.
            matches = sorted(glob.glob(argument.replace("[", "[[]"), recursive=True))
        expanded_arguments += matches or [argument]
    return expanded_arguments
