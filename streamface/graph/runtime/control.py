"""The control protocol between a supervisor and its worker processes, as lines of JSON.

Commands use the worker's standard input, so end-of-file signals that the supervisor has died, and
no secret appears on a command line. Reports use its standard error, interleaved with the output of
libraries, so the supervisor redacts all of it with one filter.
"""

import json
import os
from typing import Literal

import msgspec

from streamface.errors import StreamfaceError, UsageError
from streamface.graph.runtime.chain import StageCrashError

REPORT_PREFIX = b"\x1estreamface:"


class WorkerLostError(StreamfaceError):
    """A worker's state was lost, for a reason other than an error in its stages."""


class WorkerCommand(msgspec.Struct):
    action: Literal["start", "stop", "abort", "gap"]
    sources: list[str] = []
    side_branch: bool = False
    reason: str = ""


class WorkerReport(msgspec.Struct):
    kind: Literal["ready", "serving", "done", "error", "compiling", "log"]
    text: str = ""
    name: str = ""
    """The name of the logger, or of the error's class."""
    level: int = 0


def encode_line(message: msgspec.Struct) -> bytes:
    # Unlike msgspec's encoder, `json` preserves infinity and file names that are not UTF-8.
    return json.dumps(msgspec.to_builtins(message, enc_hook=os.fspath)).encode() + b"\n"


def decode_line[T](line: bytes, message_class: type[T]) -> T:
    return msgspec.convert(json.loads(line), message_class)


_ERROR_CLASSES = {
    error_class.__name__: error_class
    for error_class in (UsageError, StageCrashError, WorkerLostError, StreamfaceError)
}


def encode_error(error: StreamfaceError) -> WorkerReport:
    class_name = next(name for name in _ERROR_CLASSES if isinstance(error, _ERROR_CLASSES[name]))
    return WorkerReport("error", str(error), class_name)


def decode_error(report: WorkerReport) -> StreamfaceError:
    return _ERROR_CLASSES.get(report.name, StreamfaceError)(report.text)
