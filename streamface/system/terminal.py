"""Escapes control characters, so that a terminal displays user text and never interprets it."""

import re
from typing import TextIO

# C0, DEL and C1; line separators and bidirectional overrides; a file name's undecodable bytes.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str, allowed_characters: str = "") -> str:
    r"""Escape control characters, except `allowed_characters`, in the JSON form `\uXXXX`."""
    return _CONTROL_CHARACTER.sub(
        lambda match: match[0] if match[0] in allowed_characters else f"\\u{ord(match[0]):04x}",
        text,
    )


def write_data(stream: TextIO, data: bytes) -> None:
    """Write and flush UTF-8 records. A file or a pipe gets exactly `data`, whatever the locale."""
    if stream.isatty():
        text = data.decode(errors="surrogateescape").replace("\r\n", "\n")
        data = escape_control_characters(text, allowed_characters="\n").encode()
    stream.buffer.write(data)
    stream.buffer.flush()
