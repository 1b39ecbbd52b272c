"""Console output, with control characters escaped.

Log messages go to standard error, with URL credentials redacted, above any progress bar.
"""

import logging
import os
import sys
from typing import override

import click

from streamface.system.terminal import escape_control_characters

DEBUG_VARIABLE = "STREAMFACE_DEBUG"


def print_text(text: str, err: bool = False) -> None:
    """Print `text` to standard output (standard error if `err`), preserving tabs and newlines."""
    click.echo(escape_control_characters(text, allowed_characters="\t\n"), err=err)


def start_logging() -> None:
    handler = _ConsoleHandler()
    handler.setFormatter(_ConsoleFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    level = logging.DEBUG if DEBUG_VARIABLE in os.environ else logging.INFO
    logging.getLogger("streamface").setLevel(level)


class _ConsoleFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        # streamface's messages are single-line, so a newline in one comes from user input. Library
        # messages, and the tracebacks that workers log at DEBUG level, may have several lines.
        is_single_line = record.name.startswith("streamface.") and record.levelno > logging.DEBUG
        text = _sanitize_text(
            record.getMessage(), allowed_characters="" if is_single_line else "\t\n"
        )
        if record.exc_info:
            text += "\n" + _sanitize_text(
                self.formatException(record.exc_info), allowed_characters="\t\n"
            )
        return text


class _ConsoleHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
            if tqdm := getattr(sys.modules.get("tqdm"), "tqdm", None):
                tqdm.write(text, file=sys.stderr)
            else:
                print(text, file=sys.stderr)
        except Exception:
            self.handleError(record)


def _sanitize_text(text: str, allowed_characters: str) -> str:
    from streamface.media.urls import redact_urls

    return escape_control_characters(redact_urls(text), allowed_characters)
