"""Numba raises an error if no cache directory is writable, as in a read-only container."""

import os
from pathlib import Path

from streamface.system.runtime_directory import ensure_runtime_directory


def ensure_compile_cache() -> None:
    """Set `NUMBA_CACHE_DIR` if none of Numba's defaults is writable. Call before importing it."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    default_directories = Path(__file__).with_name("__pycache__"), Path(user_cache).absolute()
    if "NUMBA_CACHE_DIR" not in os.environ and not any(map(_is_writable, default_directories)):
        os.environ["NUMBA_CACHE_DIR"] = str(ensure_runtime_directory() / "numba")


def _is_writable(directory: Path) -> bool:
    """Whether `directory`, or its nearest existing ancestor, has write permission."""
    existing_path = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    return os.access(existing_path, os.W_OK)
