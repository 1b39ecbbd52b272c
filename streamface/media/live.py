"""Reading cameras and network streams, through timeouts, disconnections and restarts."""

import math
import threading
import time
from collections.abc import Generator
from contextlib import closing

import av

from streamface.errors import StreamfaceError
from streamface.frame import Frame, SourceRecord, SourceStatus, StreamState
from streamface.media.connection import Connector
from streamface.media.network import AUTHENTICATION_ERRORS
from streamface.media.sources import Source

MIN_RETRY_DELAY_S = 0.1
MAX_RETRY_DELAY_S = 2.0
# Cameras lock an account after a few failed logins in quick succession.
AUTHENTICATION_RETRY_DELAY_S = 30.0


class LiveReader:
    """Indexes a live source's frames, and reconnects until it is stopped or reaches `end_s`."""

    def __init__(
        self, source: Source, connector: Connector, end_s: float | None, stop_event: threading.Event
    ) -> None:
        self._source = source
        self._connector = connector
        self._end_s = math.inf if end_s is None else end_s
        self._stop_event = stop_event
        self._index: int | None = None
        self._t: float | None = None
        self._decoded_at = 0.0

    def read_frames(self) -> Generator[SourceRecord]:
        """Yield frames, and `online` and `offline` statuses. Raises if a retry cannot succeed."""
        reported_reason: str | None = None
        retry_delay_s = MIN_RETRY_DELAY_S
        while not self._stop_event.is_set() and self._get_remaining_s() > 0:
            attempted_at, is_unauthorized = time.monotonic(), False
            try:
                is_first_attempt = reported_reason is None and self._index is None
                with closing(self._read_connection(is_first_attempt)) as records:
                    for record in records:
                        if isinstance(record, SourceStatus):
                            reported_reason, retry_delay_s = None, MIN_RETRY_DELAY_S
                        elif (record.t or 0) >= self._end_s:
                            return
                        yield record
                if self._connector.is_finite or self._stop_event.is_set():
                    return
                reason = f"{self._source.label} closed the stream"
            except (av.FFmpegError, StreamfaceError, TimeoutError) as error:
                reason = self._describe_error(error)
                is_unauthorized = isinstance(error, AUTHENTICATION_ERRORS)
            if self._connector.is_finite:  # A new connection would repeat its frames.
                raise StreamfaceError(f"{reason}. The recording could not be resumed.")
            if reported_reason is None or (is_unauthorized and reason != reported_reason):
                reported_reason = reason
                yield self._create_status("offline", f"{reason}. Trying again.")
            next_attempt_at = attempted_at + (
                AUTHENTICATION_RETRY_DELAY_S if is_unauthorized else retry_delay_s
            )
            delay_s = max(MIN_RETRY_DELAY_S, next_attempt_at - time.monotonic())
            self._stop_event.wait(min(delay_s, self._get_remaining_s()))
            retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)

    def _get_current_t(self, now: float) -> float:
        """Stream time starts at the first frame, and keeps running while the source is offline."""
        return 0.0 if self._t is None else self._t + now - self._decoded_at

    def _get_remaining_s(self) -> float:
        return self._end_s - self._get_current_t(time.monotonic())

    def _read_connection(self, is_first_attempt: bool) -> Generator[SourceRecord]:
        start_t: float | None = None
        with closing(self._connector.read_images(is_first_attempt)) as images:
            for connection_t, image in images:
                now = time.monotonic()
                if start_t is None:
                    start_t = self._get_current_t(now)
                    yield self._create_status("online")
                self._index = 0 if self._index is None else self._index + 1
                self._t, self._decoded_at = round(start_t + connection_t, 6), now
                yield Frame(
                    self._source.name,
                    self._index,
                    self._t,
                    time.time(),
                    image.width,
                    image.height,
                    image,
                    live=True,
                )

    def _describe_error(self, error: Exception) -> str:
        """Return why the source is offline. Raises for a permanent error before the first frame."""
        label, is_before_first_frame = self._source.label, self._index is None
        if isinstance(error, StreamfaceError):
            # A camera that is starting up may have no video stream yet.
            reason = f"Cannot read {label}. {error}"
            if is_before_first_frame:
                raise StreamfaceError(reason) from None
            return reason.rstrip(".")
        if not isinstance(error, av.FFmpegError) or isinstance(error, av.ExitError):
            return f"{label} sent no frame for {self._connector.timeout_s:g} s (capture.silence_s)"
        if isinstance(error, AUTHENTICATION_ERRORS):
            reason = f"{label} rejected the user name or password ({error.strerror})"
            hint = "Correct the credentials in the URL."
        elif isinstance(error, av.ProtocolNotFoundError):
            reason, hint = f"FFmpeg does not support the protocol of {label}", "Check the URL."
        elif self._source.kind == "camera":
            reason = f"Cannot read camera {label}: {error.strerror}"
            hint = "See `streamface devices`, and check capture.size and capture.fps."
        elif isinstance(error, av.EOFError):
            return f"{label} closed the connection"
        else:
            return f"Cannot read {label}: {error.strerror}"
        if is_before_first_frame:
            raise StreamfaceError(f"{reason}. {hint}") from None
        return reason

    def _create_status(self, state: StreamState, reason: str | None = None) -> SourceStatus:
        return SourceStatus(self._source.name, state, reason, self._index, self._t, live=True)
