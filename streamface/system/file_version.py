"""Detects that a file was modified or replaced, without reading it."""

from pathlib import Path

type FileVersion = tuple[int, int, int]


def read_file_version(path: Path) -> FileVersion | None:
    """The inode, modification time and size; None if `path` is missing or inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
