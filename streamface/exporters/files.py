"""Output files. A recording's gets its name when complete; a live one replaces nothing."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from streamface.errors import StreamfaceError
from streamface.exporters.provenance import is_registered_result, register_result
from streamface.graph.planning.paths import iterate_alternative_paths, iterate_labelled_paths
from streamface.system import atomic_files
from streamface.system.atomic_files import is_special_file

log = logging.getLogger(__name__)

_LOG_PREFIX_BYTES = 256


@contextmanager
def translate_write_errors(path: str | Path) -> Iterator[None]:
    """Convert an `OSError`, such as a full disk, into a `StreamfaceError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise StreamfaceError(
            f"Cannot write {path}: {error.strerror}. Free some space, or choose another path."
        ) from None


def is_replaceable(path: Path) -> bool:
    """Whether writing `path` loses nothing but a result that can be recomputed."""
    if is_special_file(path) or not path.exists():
        return True
    return path.stat().st_size == 0 or is_registered_result(path)


def write_result(path: Path, data: bytes, *, private: bool = False) -> None:
    """Replace `path` atomically, and register it as a result that later runs may replace.

    The caller has checked that it may be replaced. Only its owner can read a `private` file.
    """
    with translate_write_errors(path):
        if not is_special_file(path):
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
        atomic_files.write_atomically(path, data, private=private)
    register_result(path)


class RecordingFile:
    """Write to the hidden `working_path`, close it, then call `commit` or `abort`."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path = path.resolve()
        self._overwrite = overwrite
        with translate_write_errors(path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self.working_path = atomic_files.create_partial_file(self._path)

    def commit(self) -> None:
        """Rename the file to its final name, unless a protected file has appeared there."""
        path = self._path
        with translate_write_errors(path):
            if _is_locked(path) or not (self._overwrite or is_replaceable(path)):
                path = _find_unused_path(iterate_alternative_paths(path))
                log.warning("%s is in use or was changed. Wrote %s instead.", self._path, path)
            self.working_path.replace(path)
        register_result(path)

    def abort(self) -> None:
        """Keep the incomplete file as `NAME.failed.EXT`, or delete it if it is empty."""
        with translate_write_errors(self._path):
            if not self.working_path.exists() or self.working_path.stat().st_size == 0:
                self.working_path.unlink(missing_ok=True)
                return
            path = _find_unused_path(iterate_labelled_paths(self._path, "failed"))
            self.working_path.rename(path)
        log.warning("Did not write %s. The incomplete output is %s.", self._path.name, path)


class LiveFile:
    """A file that grows under its final name, `working_path`, and is locked until `close`.

    If `path` has content, it is appended to only if it is an unlocked log that starts with
    `log_pattern` and ends with a complete line. Otherwise the name gets a timestamp.
    """

    def __init__(self, path: Path, log_pattern: re.Pattern[bytes] | None = None) -> None:
        path = path.resolve()
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            mode = path.stat().st_mode & 0o666 if path.exists() else 0o666
            for candidate in iterate_alternative_paths(path):
                if (descriptor := _acquire_file(candidate, mode, log_pattern)) is not None:
                    break
        assert descriptor is not None
        self.working_path, self._descriptor = candidate, descriptor
        if candidate != path:
            log.warning("%s exists, and is kept. Writing %s instead.", path.name, candidate)

    def close(self) -> None:
        os.close(self._descriptor)


def _find_unused_path(candidates: Iterable[Path]) -> Path:
    return next(path for path in candidates if not os.path.lexists(path))


def _acquire_file(path: Path, mode: int, log_pattern: re.Pattern[bytes] | None) -> int | None:
    """Return a locked descriptor of `path`, or None if a live output may not be written there."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        # Windows has no advisory locks, so another run may be writing an existing file.
        if sys.platform == "win32" or not path.is_file() or not os.access(path, os.R_OK | os.W_OK):
            return None
        descriptor = os.open(path, os.O_RDWR)
    if _try_lock(descriptor) and _is_appendable(descriptor, log_pattern):
        return descriptor
    os.close(descriptor)
    return None


def _is_appendable(descriptor: int, log_pattern: re.Pattern[bytes] | None) -> bool:
    if os.fstat(descriptor).st_size == 0:
        return True
    if log_pattern is None or not log_pattern.match(os.read(descriptor, _LOG_PREFIX_BYTES)):
        return False
    os.lseek(descriptor, -1, os.SEEK_END)
    return os.read(descriptor, 1) == b"\n"


def _is_locked(path: Path) -> bool:
    try:
        with path.open("r+b") as file:
            return not _try_lock(file.fileno())
    except OSError:
        return False


def _try_lock(descriptor: int) -> bool:
    """Take an exclusive advisory lock. Returns False only if another descriptor holds it."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Some network file systems have no locks.
            return not isinstance(error, BlockingIOError)
    return True
