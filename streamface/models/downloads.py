"""Third-party models: read from disk or downloaded from the hub, and pinned by SHA-256."""

import hashlib
import logging
import os
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from streamface.errors import StreamfaceError

DIRECTORY_VARIABLE = "STREAMFACE_MODELS"
_MAX_TIMEOUT_S = 86_400
_log = logging.getLogger(__name__)


class ModelUnavailableError(StreamfaceError):
    """A downloadable model is not on this machine, and could not or may not be fetched."""


@dataclass(frozen=True)
class DownloadableModel:
    name: str
    purpose: str
    licence: str
    repository: str
    file: str
    sha256: str

    def find_path(self) -> Path | None:
        """Return the file's path in STREAMFACE_MODELS or the hub's cache; no network access."""
        if path := self._find_user_file():
            return path
        from huggingface_hub import try_to_load_from_cache

        cached_path = try_to_load_from_cache(self.repository, self.file)
        return Path(cached_path) if isinstance(cached_path, str) else None

    def read(self) -> bytes:
        """Return the model's verified bytes, without network access."""
        path = self.find_path()
        if path is None:
            raise ModelUnavailableError(
                f"the {self.name} model is not on this machine: run `streamface models fetch "
                f"{self.name}`, or put {self.file} in the directory named by {DIRECTORY_VARIABLE}"
            )
        if (content := self._read_verified(path)) is None:
            first_step = "delete it and " if self._find_user_file() else ""
            raise ModelUnavailableError(
                f"{path} is not the pinned {self.name} model (its SHA-256 differs): "
                f"{first_step}run `streamface models fetch {self.name}`"
            )
        return content

    def fetch(self) -> None:
        """Download the model if it is missing or its cached copy is corrupt.

        A file in STREAMFACE_MODELS is the user's: it is verified, and never replaced.
        """
        if self._find_user_file():
            self.read()
            return
        if (cached_path := self.find_path()) and self._read_verified(cached_path):
            return
        from huggingface_hub import constants, hf_hub_download

        from streamface.models.download_progress import LoggedProgress

        _log.info("Downloading the %s model from %s.", self.name, self.repository)
        # Users set this very high to disable it, and over 24 days it overflows the client's poll().
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_S)
        try:
            # Without force_download, the hub links the cached blob again, even a corrupt one.
            path = hf_hub_download(
                self.repository,
                self.file,
                token=False,
                force_download=True,
                tqdm_class=None if os.isatty(2) else LoggedProgress,
            )
        except Exception as error:  # The hub's errors share no base class.
            raise self._build_download_error(_format_failure_reason(error)) from error
        if self._read_verified(Path(path)) is None:
            raise self._build_download_error(
                "the server sent a file with a different SHA-256. Check HF_ENDPOINT and any proxy"
            )

    def _find_user_file(self) -> Path | None:
        directory = os.environ.get(DIRECTORY_VARIABLE)
        if directory and (path := Path(directory).expanduser() / self.file).is_file():
            return path
        return None

    def _read_verified(self, path: Path) -> bytes | None:
        """Return the file's bytes, or None if their SHA-256 is not the pinned one."""
        try:
            content = path.read_bytes()
        except OSError as error:
            raise StreamfaceError(f"cannot read {path}: {error.strerror}") from error
        return content if hashlib.sha256(content).hexdigest() == self.sha256 else None

    def _build_download_error(self, explanation: str) -> ModelUnavailableError:
        return ModelUnavailableError(
            f"cannot download the {self.name} model from {self.repository}: {explanation}, "
            f"or put {self.file} in the directory named by {DIRECTORY_VARIABLE}"
        )


def _format_failure_reason(error: BaseException) -> str:
    """Return the cause of an error from `hf_hub_download`, and its remedy."""
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
    from huggingface_hub.utils import httpx

    if isinstance(error, ValueError) and error.__cause__:  # It wraps a failed HEAD request.
        error = error.__cause__
    if isinstance(error, OfflineModeIsEnabled):
        return "offline mode is on. Unset HF_HUB_OFFLINE"
    if isinstance(error, HfHubHTTPError):
        match status := error.response.status_code:
            # To an anonymous client, the hub reports a missing repository as 401.
            case HTTPStatus.NOT_FOUND | HTTPStatus.UNAUTHORIZED:
                return (
                    f"the server has no such public file (HTTP {status}). "
                    "Check HF_ENDPOINT, upgrade streamface"
                )
            case HTTPStatus.TOO_MANY_REQUESTS:
                return "the server's rate limit was reached (HTTP 429). Retry in a few minutes"
            case _:
                return f"the server answered HTTP {status}. Retry later"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot write the cache ({error.strerror}). Set HF_HOME to another directory"
    if isinstance(error, httpx.TransportError):
        return (
            f"this machine is offline, or the connection failed ({type(error).__name__}). "
            "Check the network"
        )
    return f"the transfer failed ({type(error).__name__}). Retry"


SFACE = DownloadableModel(
    name="sface",
    purpose="face matcher",
    licence="Apache-2.0",
    repository="opencv/face_recognition_sface",
    file="face_recognition_sface_2021dec_int8bq.onnx",
    sha256="fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
)
YUNET = DownloadableModel(
    name="yunet",
    purpose="optional face detector",
    licence="MIT",
    repository="opencv/face_detection_yunet",
    file="face_detection_yunet_2023mar.onnx",
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
DOWNLOADS = {download.name: download for download in (SFACE, YUNET)}
