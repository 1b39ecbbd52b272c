"""Keeps frame indices, stream times and track ids increasing across a worker's restarts."""

from typing import Any

from streamface.frame import Frame, SourceRecord, SourceStatus, StreamState

# A restarted tracker has lost its counter, so each restart uses a separate range of ids.
_TRACK_IDS_PER_RESTART = 10**9

type SourcePosition = Any
"""Three mutable floats: the next frame index, and the last frame's `t` and arrival time."""


class RecordRenumberer:
    """Maps the records of one reader, which counts from 0, onto its source's timeline.

    Create one each time that the source is opened, always with the same `position`.
    """

    def __init__(self, source: str, is_live: bool, position: SourcePosition) -> None:
        """`position` starts as three zeros, and must outlive the reader."""
        self._source = source
        self._is_live = is_live
        self._position = position
        self.index_offset = int(position[0])
        self._t_offset: float | None = None

    def renumber_record(self, record: SourceRecord, arrival_s: float) -> None:
        """Set `record.index` and `record.t`. Stream time includes the downtime, by `arrival_s`."""
        position = self._position
        if isinstance(record, SourceStatus):
            if position[0]:
                record.index, record.t = int(position[0]) - 1, position[1]
            return
        if self.index_offset:
            if self._t_offset is None:
                self._t_offset = position[1] + max(0.0, arrival_s - position[2])
            record.index = (record.index or 0) + self.index_offset
            record.t = (record.t or 0.0) + self._t_offset

    def advance_position(self, frame: Frame, arrival_s: float) -> None:
        """Store the renumbered `frame` as the last one that was delivered."""
        position = self._position
        position[0], position[1], position[2] = (frame.index or 0) + 1, frame.t or 0.0, arrival_s

    def create_status(self, state: StreamState, reason: str | None = None) -> SourceStatus:
        """A status message with the `index` and `t` of the last delivered frame."""
        status = SourceStatus(self._source, state, reason, live=self._is_live)
        self.renumber_record(status, status.wall)
        return status


def get_first_track_id(restart_count: int) -> int:
    return restart_count * _TRACK_IDS_PER_RESTART


def offset_track_ids(record: SourceRecord, restart_count: int) -> None:
    """Move the ids of a tracker that counts from 0 into the range of `restart_count`."""
    offset = get_first_track_id(restart_count)
    if isinstance(record, Frame):
        for face in record.faces:
            if face.track is not None:
                face.track += offset
    record.ended_tracks = [track_id + offset for track_id in record.ended_tracks]
    for _, fields in record.emitted:
        if isinstance(fields.get("track"), int):
            fields["track"] += offset
