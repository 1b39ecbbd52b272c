"""Recognises the results that streamface wrote, which a later run may replace.

A result is identified by its file name, size and SHA-256 digest, never by its format: another
program's CSV file can have the same header, and an edited or renamed result is the user's file.
Live results cannot be recomputed, so they are never registered.

Each fingerprint is stored twice. The user's state directory covers copies and file systems
without extended attributes. On Linux, an extended attribute covers other accounts and containers.
"""

import hashlib
import logging
import os
import sys
from pathlib import Path

from streamface.system.atomic_files import is_special_file

log = logging.getLogger(__name__)

_ATTRIBUTE_NAME = "user.streamface.result-v1"


def register_result(path: Path) -> None:
    """Let later runs replace this complete result without `--overwrite`."""
    if is_special_file(path):
        return
    try:
        key = _compute_key(path)
        fingerprint = _compute_fingerprint(path, key)
        has_attribute = _write_attribute(path, fingerprint)
    except OSError as error:
        log.debug("Cannot register %s: %s", path, error)
        return
    try:
        if fingerprint not in _read_registry(key):
            registry_path = _get_registry_path(key)
            registry_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with registry_path.open("ab") as registry:
                registry.write(fingerprint + b"\n")
    except OSError as error:
        if not has_attribute:
            log.warning("Replacing %s will need --overwrite: %s", path, error)


def is_registered_result(path: Path) -> bool:
    """Whether `path` is an unmodified result. It is read only if its name and size match one."""
    try:
        key = _compute_key(path)
        candidates = [*_read_attribute(path), *_read_registry(key)]
        if not any(candidate.startswith(key.encode()) for candidate in candidates):
            return False
        return _compute_fingerprint(path, key) in candidates
    except OSError:
        return False


def _compute_key(path: Path) -> str:
    name_and_size = b"%s/%d" % (os.fsencode(path.resolve().name), path.stat().st_size)
    return hashlib.sha256(name_and_size).hexdigest()[:16]


def _compute_fingerprint(path: Path, key: str) -> bytes:
    with path.open("rb") as file:
        return f"{key}:{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}".encode()


def _get_registry_path(key: str) -> Path:
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state_home, "streamface", "results-v1", key)


def _read_registry(key: str) -> list[bytes]:
    try:
        return _get_registry_path(key).read_bytes().split()
    except OSError:
        return []


def _write_attribute(path: Path, fingerprint: bytes) -> bool:
    if sys.platform != "linux":
        return False
    try:
        os.setxattr(path, _ATTRIBUTE_NAME, fingerprint)
    except OSError:
        return False
    return True


def _read_attribute(path: Path) -> list[bytes]:
    if sys.platform != "linux":
        return []
    try:
        return [os.getxattr(path, _ATTRIBUTE_NAME)]
    except OSError:
        return []
