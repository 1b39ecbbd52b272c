"""Turns the person ids of one source's faces into visits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamface.frame import Frame
from streamface.people.segments import IdentitySegment, IdentitySegmenter
from streamface.people.snapshots import SnapshotSelector, VisitSnapshot


@dataclass(eq=False)
class Visit:
    person: int
    track: int | None
    """The latest track that showed the person."""
    segment: IdentitySegment
    """The latest segment that showed the person."""
    start_wall: float
    start_t: float
    announce_t: float
    """The stream time at which the visit starts even without a name."""
    name: str | None = None
    end_wall: float = 0.0
    end_t: float = 0.0
    snapshot: VisitSnapshot | None = None
    is_announced: bool = False


class VisitChange(NamedTuple):
    state: Literal["start", "end"]
    visit: Visit


class VisitTracker:
    """A visit ends after `absence_s` without its person. Times are seconds of stream time.

    An unnamed person's visit is announced after `stranger_delay_s`, because a later view may
    identify them. `find_name` returns the name that a person id had earlier, if any.
    """

    def __init__(
        self,
        absence_s: float,
        stranger_delay_s: float,
        find_name: Callable[[int], str | None],
        with_snapshots: bool,
    ) -> None:
        self.visits: dict[int, Visit] = {}
        """The open visits by person id, including those that are not announced yet."""
        self._absence_s = absence_s
        self._stranger_delay_s = stranger_delay_s
        self._find_name = find_name
        self._segmenter = IdentitySegmenter()
        self._snapshot_selector = SnapshotSelector() if with_snapshots else None

    def update_visits(self, frame: Frame) -> list[VisitChange]:
        t = frame.t or 0.0
        # Before the faces are read, since a source may have sent no frames during the absence.
        changes = self._end_visits(t - self._absence_s)
        segments = self._segmenter.assign_segments(frame)
        for face, segment in zip(frame.faces, segments, strict=True):
            if face.person is None:
                continue
            visit = self.visits.get(face.person)
            if visit is None:
                visit = self._open_visit(face.person, face.track, segment, frame)
            visit.name = face.name or visit.name
            visit.track, visit.segment = face.track, segment
            visit.end_wall, visit.end_t = frame.wall, t
        if self._snapshot_selector:
            self._snapshot_selector.add_faces(frame, segments)
        self._collect_snapshots(t)
        return changes + self._announce_visits(t)

    def suspend_visits(self) -> list[VisitChange]:
        """The source stopped sending frames. Its visits stay open, as it may reconnect."""
        self._segmenter.end_tracks()
        self._collect_snapshots(-math.inf)
        return self._announce_visits(math.inf)

    def end_all_visits(self) -> list[VisitChange]:
        return self.suspend_visits() + self._end_visits(math.inf)

    def _announce_visits(self, t: float) -> list[VisitChange]:
        changes = []
        for visit in [visit for visit in self.visits.values() if not visit.is_announced]:
            if self._is_corrected(visit):
                del self.visits[visit.person]
            elif visit.name is not None or t >= visit.announce_t:
                visit.is_announced = True
                changes.append(VisitChange("start", visit))
        return changes

    def _open_visit(
        self, person_id: int, track_id: int | None, segment: IdentitySegment, frame: Frame
    ) -> Visit:
        t = frame.t or 0.0
        delay_s = self._stranger_delay_s if frame.file is None else 0
        start_wall, start_t = segment.start_wall, segment.start_t
        if t - start_t > self._absence_s:  # The segment may include the person's previous visit.
            start_wall, start_t = frame.wall, t
        visit = Visit(person_id, track_id, segment, start_wall, start_t, t + delay_s)
        visit.name = self._find_name(person_id)
        self.visits[person_id] = visit
        return visit

    def _is_corrected(self, visit: Visit) -> bool:
        """Whether the face of a stranger's `visit` has since been identified as someone else."""
        return visit.segment.is_contradicted and any(
            other.name is not None and other.track == visit.track and other.end_t > visit.end_t
            for other in self.visits.values()
        )

    def _collect_snapshots(self, t: float) -> None:
        if self._snapshot_selector is None:
            return
        for person_id, snapshot in self._snapshot_selector.release_snapshots(t):
            visit = self.visits.get(person_id)
            if visit and (visit.snapshot is None or snapshot.score > visit.snapshot.score):
                visit.snapshot = snapshot

    def _end_visits(self, last_seen_before_t: float) -> list[VisitChange]:
        changes = []
        for visit in [visit for visit in self.visits.values() if visit.end_t < last_seen_before_t]:
            del self.visits[visit.person]
            if not visit.is_announced:
                changes.append(VisitChange("start", visit))
            changes.append(VisitChange("end", visit))
        return changes
