"""Credit-based flow control: limits the frames in flight, which bounds every worker's queue."""

from collections import defaultdict, deque
from time import monotonic
from typing import NamedTuple

from streamface.frame import Frame

_MIN_FILE_CREDITS, _MAX_FILE_CREDITS = 4, 128
_MAX_FILE_PIXELS = 24_000_000
_MAX_FILE_LATENCY_S = 0.5


class _SentFrame(NamedTuple):
    frame_index: int
    pixel_count: int
    send_time_s: float


class CreditTracker:
    """Each live source has its own `live_credit_count`, so no camera can starve another.

    Files share one limit, which grows to allow batching. It shrinks when the latency exceeds
    `_MAX_FILE_LATENCY_S`, because Ctrl-C waits for the frames in flight.
    """

    def __init__(self, live_credit_count: int, sends_pixels: bool = True) -> None:
        self._sends_pixels = sends_pixels
        self._live_credit_count = live_credit_count
        self._live_indices: defaultdict[str, deque[int]] = defaultdict(deque)
        self._file_frames: defaultdict[str, deque[_SentFrame]] = defaultdict(deque)
        self._file_credit_count = _MIN_FILE_CREDITS
        self._file_frame_count = self._file_pixel_count = 0

    def has_credit(self, source: str, is_live: bool) -> bool:
        if is_live:
            return len(self._live_indices[source]) < self._live_credit_count
        return self._file_frame_count < 2 or (
            self._file_frame_count < self._file_credit_count
            and self._file_pixel_count < _MAX_FILE_PIXELS
        )

    def record_sent_frame(self, frame: Frame) -> None:
        index = frame.index or 0
        if frame.live:
            self._live_indices[frame.source].append(index)
            return
        pixel_count = frame.width * frame.height * self._sends_pixels
        self._file_frames[frame.source].append(_SentFrame(index, pixel_count, monotonic()))
        self._file_frame_count += 1
        self._file_pixel_count += pixel_count

    def acknowledge_frames(self, source: str, last_index: int) -> None:
        """Return the credits of the frames of `source`, up to and including `last_index`."""
        live_indices, file_frames = self._live_indices.get(source), self._file_frames.get(source)
        while live_indices and live_indices[0] <= last_index:
            live_indices.popleft()
        now_s = monotonic()
        while file_frames and file_frames[0].frame_index <= last_index:
            _, pixel_count, send_time_s = file_frames.popleft()
            self._file_frame_count -= 1
            self._file_pixel_count -= pixel_count
            adjustment = 1 if now_s - send_time_s < _MAX_FILE_LATENCY_S else -1
            credit_count = self._file_credit_count + adjustment
            self._file_credit_count = min(max(credit_count, _MIN_FILE_CREDITS), _MAX_FILE_CREDITS)
        if not file_frames:
            self._file_frames.pop(source, None)

    def reset_source(self, source: str) -> None:
        """Return all credits of a live source whose frames were lost when a worker died."""
        self._live_indices[source] = deque()
