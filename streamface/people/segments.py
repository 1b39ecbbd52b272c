"""Divides tracks into segments of one person each, within which a late decision is backfilled."""

import math
from dataclasses import dataclass

from streamface.frame import Face, Frame

IDENTITY_OUTPUTS = frozenset({"names", "people"})
"""Without one of these stage outputs, no face has a `name` or a `person`."""


@dataclass(eq=False, slots=True)
class IdentitySegment:
    """Consecutive faces of one track. Once set, `name` and `person` apply to all of them."""

    start_t: float
    start_wall: float
    name: str | None = None
    person: int | None = None
    is_stranger: bool = False
    decision_t: float = math.inf
    """The stream time at which `person` was set."""
    is_closed: bool = False
    is_contradicted: bool = False
    """It was closed because a decision changed, and not by an abrupt change or the track's end."""

    def conflicts_with_face(self, face: Face) -> bool:
        """Whether `face` lacks or changes a decision that was made for this segment."""
        if self.name not in (None, face.name) or self.person not in (None, face.person):
            return True
        # After a dissolve, the name is the second person's. Only a person id can rule that out.
        return self.is_stranger and face.name is not None and self.person is None


class IdentitySegmenter:
    """The open segments of one source."""

    def __init__(self, split_at_discontinuities: bool = True) -> None:
        self._split_at_discontinuities = split_at_discontinuities
        self._segments: dict[int, IdentitySegment] = {}

    def assign_segments(self, frame: Frame) -> list[IdentitySegment]:
        """Return the segment of each of `frame.faces`."""
        stranger_tracks = {
            fields.get("track")
            for event_type, fields in frame.emitted
            if event_type == "identity" and fields.get("name") is None
        }
        segments = [self._assign_segment(face, frame) for face in frame.faces]
        for face, segment in zip(frame.faces, segments, strict=True):
            if segment.person is None and face.person is not None:
                segment.decision_t = frame.t or 0.0
            segment.name, segment.person = face.name, face.person
            segment.is_stranger |= face.track in stranger_tracks and face.name is None
        self.end_tracks(frame.ended_tracks)
        return segments

    def end_tracks(self, track_ids: list[int] | None = None) -> None:
        """Close the segments of `track_ids`, or of all tracks."""
        for track_id in list(self._segments) if track_ids is None else track_ids:
            if segment := self._segments.pop(track_id, None):
                segment.is_closed = True

    def _assign_segment(self, face: Face, frame: Frame) -> IdentitySegment:
        if face.track is None:
            return IdentitySegment(frame.t or 0.0, frame.wall, is_closed=True)
        if segment := self._segments.get(face.track):
            if not (self._split_at_discontinuities and face.appearance_changed):
                if not segment.conflicts_with_face(face):
                    return segment
                segment.is_contradicted = True
            segment.is_closed = True
        segment = self._segments[face.track] = IdentitySegment(frame.t or 0.0, frame.wall)
        return segment
