"""The private per-user directory for sockets and other files of running pipelines."""

import os
import stat
import sys
import tempfile
from pathlib import Path

from streamface.errors import StreamfaceError


def ensure_runtime_directory() -> Path:
    """Create the directory if it is missing. Its mode is 0700, as events are personal data."""
    if configured_root := os.environ.get("STREAMFACE_RUNTIME_DIR"):
        directory = Path(configured_root, "streamface").absolute()
    elif os.access(xdg_root := os.environ.get("XDG_RUNTIME_DIR", ""), os.W_OK):
        directory = Path(xdg_root, "streamface")
    elif sys.platform == "win32":
        directory = Path(tempfile.gettempdir(), "streamface")
    else:
        directory = Path(tempfile.gettempdir(), f"streamface-{os.getuid()}")
    hint = "Set STREAMFACE_RUNTIME_DIR to a directory that you own."
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StreamfaceError(f"Cannot create {directory}: {error.strerror}. {hint}") from None
    if sys.platform != "win32":
        file_status = directory.lstat()
        if file_status.st_uid != os.getuid() or not stat.S_ISDIR(file_status.st_mode):
            raise StreamfaceError(
                f"{directory} is a symbolic link or belongs to another user. {hint}"
            )
        if file_status.st_mode & 0o077:
            directory.chmod(0o700)
    return directory
