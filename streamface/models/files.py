"""Trained models on disk: NumPy archives with a kind and a format version, and no pickle."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from streamface.errors import StreamfaceError
from streamface.system.atomic_files import write_atomically

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
MAX_UNPACKED_BYTES = 2**31
# The exceptions that `zipfile` and NumPy raise for a corrupt file, depending on the offset.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    RuntimeError,
    SyntaxError,
    TokenError,
    ValueError,
)


def save_model(path: str | Path, kind: str, version: int, arrays: Mapping[str, Any]) -> None:
    """Write the file atomically. A model can hold faces, so its mode is 0o600 from creation."""
    archive = io.BytesIO()
    np.savez_compressed(archive, kind=kind, version=version, **arrays)
    try:
        write_atomically(Path(path), archive.getbuffer(), private=True)
    except OSError as error:
        raise StreamfaceError(f"cannot write {path}: {error.strerror}") from error


def load_model(path: str | Path, kind: str, version: int) -> dict[str, np.ndarray]:
    """Read the arrays of a model of this kind, in format `version`."""
    try:
        with zipfile.ZipFile(path) as zip_file:
            if sum(member.file_size for member in zip_file.infolist()) > MAX_UNPACKED_BYTES:
                raise StreamfaceError(f"{path} unpacks to over 2 GiB, the limit for a model")
        with np.load(path) as archive:
            arrays = dict(archive)
        actual_kind, actual_version = str(arrays.pop("kind")), int(arrays.pop("version"))
    except OSError as error:
        raise StreamfaceError(f"cannot read the model {path}: {error.strerror}") from error
    except _CORRUPTION_ERRORS as error:
        raise StreamfaceError(f"{path} is not a streamface model, or is damaged") from error
    if actual_kind != kind:
        raise StreamfaceError(f"{path} has model kind '{actual_kind}', expected '{kind}'")
    if actual_version != version:
        raise StreamfaceError(
            f"{path} has format version {actual_version}, and this release reads {version}: "
            "upgrade streamface"
        )
    return arrays
