"""Atomic file replacement: a reader sees the old content or the new, never a partial write."""

import os
import shutil
from collections.abc import Buffer
from pathlib import Path


def is_special_file(path: Path) -> bool:
    """Whether `path` is a device, a pipe or an open descriptor, which a rename must not replace."""
    is_descriptor = path.as_posix().startswith(("/dev/std", "/dev/fd/"))
    return is_descriptor or (path.exists() and not path.is_file())


def create_partial_file(path: Path, *, private: bool = False) -> Path:
    """Create an empty hidden file in the directory of `path`, to be renamed to `path` later.

    It has the suffix of `path`, from which encoders infer the format. Its mode is 0o600 from
    creation if `private` is set, and otherwise that of the file that it will replace.
    """
    partial_path = path.with_name(f".{os.urandom(6).hex()}.partial{path.suffix}")
    partial_path.touch(0o600 if private else 0o666, exist_ok=False)
    if path.exists() and not private:
        shutil.copymode(path, partial_path)
    return partial_path


def write_atomically(path: Path, data: Buffer, *, private: bool = False) -> None:
    """Replace the content of `path`, following symbolic links. Its directory must exist.

    A special file is written directly. After an `OSError`, a regular file is unchanged.
    """
    if is_special_file(path):
        path.write_bytes(data)
        return
    path = path.resolve()
    partial_path = create_partial_file(path, private=private)
    try:
        partial_path.write_bytes(data)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
