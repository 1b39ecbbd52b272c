"""The queue between a source's reader and the pipeline. It drops live frames under overload."""

from collections import deque
from time import monotonic
from typing import NamedTuple

from streamface.frame import Frame, SourceRecord, SourceStatus

MAX_WAIT_S = 0.15
MAX_FRAMES = 8


class _QueueEntry(NamedTuple):
    record: SourceRecord
    arrival_s: float


class FrameQueue:
    """Buffers a burst or a short stall. Beyond either limit, it keeps only the newest frame."""

    def __init__(self) -> None:
        self._entries: deque[_QueueEntry] = deque()
        self._dropped_count = 0
        self._is_overloaded = False

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, record: SourceRecord) -> None:
        now_s = monotonic()
        if record.live and isinstance(record, Frame) and self._entries:
            frames = [
                (queued_record, arrival_s)
                for queued_record, arrival_s in self._entries
                if isinstance(queued_record, Frame)
            ]
            if len(frames) >= MAX_FRAMES or (frames and now_s - frames[0][1] > MAX_WAIT_S):
                self._is_overloaded = True
            if self._is_overloaded:
                record.scene_cut |= any(frame.scene_cut for frame, _ in frames)
                self.drop_live_frames()
        self._entries.append(_QueueEntry(record, now_s))

    def prepend_status(self, status: SourceStatus) -> None:
        self._entries.appendleft(_QueueEntry(status, monotonic()))

    def drop_live_frames(self) -> None:
        retained_entries = deque(
            entry
            for entry in self._entries
            if isinstance(entry.record, SourceStatus) or not entry.record.live
        )
        self._dropped_count += len(self._entries) - len(retained_entries)
        self._entries = retained_entries

    def peek(self) -> SourceRecord:
        return self._entries[0].record

    def pop(self) -> SourceRecord:
        record = self._entries.popleft().record
        record.dropped = self._dropped_count
        self._is_overloaded = False
        return record
