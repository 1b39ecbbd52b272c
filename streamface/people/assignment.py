"""Assigns person ids to the tracks of one source."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from streamface.frame import Face
from streamface.people.person import Person
from streamface.people.person_index import PersonIndex
from streamface.people.pooling import EmbeddingPool
from streamface.people.thresholds import (
    AMBIGUITY_MARGIN,
    get_match_threshold,
    get_mismatch_threshold,
)

_MIN_MATCH_VIEW_COUNT = 2
_MIN_NEW_PERSON_WEIGHT = 1.5
_MAX_UNDECIDED_WEIGHT = 3.0
_MAX_UNDECIDED_VIEW_COUNT = 7
# One long track must not outweigh a person's other tracks.
_MAX_TRACKLET_WEIGHT = 8.0
_MAX_CONCURRENT_TRACKLETS = 2000


@dataclass(eq=False)
class _Tracklet:
    """An uninterrupted part of a track, which shows one person."""

    name: str | None = None
    person_id: int | None = None
    pool: EmbeddingPool | None = None
    has_new_evidence: bool = True
    """`name` or `pool` has changed since the last attempt to decide."""
    previous_tracklet: _Tracklet | None = None
    """While undecided: the last decided tracklet of the same track."""
    concurrent_tracklets: dict[_Tracklet, None] = field(default_factory=dict)
    """While undecided: the tracklets that shared a video frame with this one, oldest first."""

    def create_successor(self) -> _Tracklet:
        """An undecided tracklet continues, since a later id also applies to its earlier frames."""
        if self.person_id is not None:
            return _Tracklet(self.name, previous_tracklet=self)
        self.pool, self.has_new_evidence = None, True
        return self

    def release_references(self) -> None:
        self.previous_tracklet, self.concurrent_tracklets = None, {}


class PersonAssigner:
    """Sets `person` on the faces of one source. Several sources can share one `index`."""

    def __init__(self, index: PersonIndex) -> None:
        self._index = index
        self._tracklets: dict[int, _Tracklet] = {}
        self._visible_tracklets: dict[int, _Tracklet] = {}
        """Those of the previous frame."""

    def assign_people(self, faces: list[Face], is_still: bool = False) -> None:
        """Process the next frame. Only in a still image can two faces be one person."""
        faces_by_track = {face.track: face for face in faces if face.track is not None}
        tracklets = {
            track_id: self._update_tracklet(track_id, face)
            for track_id, face in faces_by_track.items()
        }
        if tracklets != self._visible_tracklets and not is_still:
            _record_concurrent(tracklets.values())
        self._visible_tracklets = tracklets
        # Named faces go first, so that no stranger takes the id of a named face in this frame.
        for track_id, face in sorted(faces_by_track.items(), key=lambda item: item[1].name is None):
            tracklet = tracklets[track_id]
            if (
                tracklet.person_id is None
                and tracklet.has_new_evidence
                and not face.is_name_pending
            ):
                tracklet.has_new_evidence = False
                self._decide_person(tracklet, is_still)
            face.person = None if face.is_name_pending else tracklet.person_id

    def remove_track(self, track_id: int) -> None:
        if tracklet := self._tracklets.pop(track_id, None):
            tracklet.release_references()

    def _update_tracklet(self, track_id: int, face: Face) -> _Tracklet:
        """Add the face's view to its track, in a new tracklet if the person may have changed."""
        tracklet = self._tracklets.get(track_id) or _Tracklet()
        view = None
        if face.embedding is not None and face.embedding_quality > 0:
            view = EmbeddingPool.from_view(face.embedding, face.embedding_quality)
        person = self._index.get_person(tracklet.person_id)
        name = tracklet.name if face.is_name_pending else face.name
        if (
            face.appearance_changed
            or track_id not in self._visible_tracklets
            or (tracklet.person_id is not None and person is None)
            or (tracklet.name is not None and name != tracklet.name)
            or _is_mismatch(tracklet.pool, view)
        ):
            tracklet, person = tracklet.create_successor(), None
        elif person and name not in (tracklet.name, person.name):
            # A stranger was named: the same views now decide among the named people.
            pool = tracklet.pool
            tracklet, person = tracklet.create_successor(), None
            tracklet.pool = pool
        tracklet.has_new_evidence |= view is not None or name != tracklet.name
        tracklet.name = name
        if view:
            self._add_view(tracklet, person, view)
        self._tracklets[track_id] = tracklet
        return tracklet

    def _add_view(self, tracklet: _Tracklet, person: Person | None, view: EmbeddingPool) -> None:
        pool = tracklet.pool
        if person is None or pool is None:
            tracklet.pool = pool.merge(view) if pool else view
            return
        self._index.mark_seen(person)
        if pool.weight < _MAX_TRACKLET_WEIGHT and _is_match(pool, view):
            tracklet.pool = pool.merge(view)
            self._index.update_person(person, view)

    def _decide_person(self, tracklet: _Tracklet, is_still: bool) -> None:
        """Set `tracklet.person_id`, if its name or its views are sufficient evidence."""
        index, pool, name = self._index, tracklet.pool, tracklet.name
        if pool is None and name is None:
            return
        excluded_ids = {
            other.person_id
            for other in tracklet.concurrent_tracklets
            if other.person_id is not None
        }
        person = None if name is None else index.find_by_name(name)
        if person and person.id in excluded_ids:
            person, name = None, None
        if person is None:
            if pool is None:
                return
            person = self._find_previous_person(tracklet, excluded_ids)
        if person is None:
            assert pool is not None
            person, margin = index.find_nearest(pool, excluded_ids, tracklet.name is not None)
            if not (is_still or tracklet.name is not None or _is_conclusive(pool, margin)):
                return
            if person is None or margin < 0:
                person, pool = index.add_person(pool, name), None
        if pool or (name is not None and person.name is None):
            index.update_person(person, pool, name)
        index.mark_seen(person)
        tracklet.person_id = person.id
        tracklet.release_references()

    def _find_previous_person(self, tracklet: _Tracklet, excluded_ids: set[int]) -> Person | None:
        """The person that the track showed before its interruption, if the new views match."""
        previous_tracklet = tracklet.previous_tracklet
        if previous_tracklet is None or previous_tracklet.pool is None or tracklet.pool is None:
            return None
        person = self._index.get_person(previous_tracklet.person_id)
        if person is None or person.id in excluded_ids:
            return None
        has_other_name = tracklet.name is not None and person.name is not None
        return (
            person
            if not has_other_name and _is_match(previous_tracklet.pool, tracklet.pool)
            else None
        )


def _record_concurrent(tracklets: Iterable[_Tracklet]) -> None:
    """Record in each undecided one of a frame's `tracklets` that it appears with the others."""
    visible_tracklets = dict.fromkeys(tracklets)
    for tracklet in visible_tracklets:
        if tracklet.person_id is None:
            concurrent_tracklets = tracklet.concurrent_tracklets
            while len(concurrent_tracklets) > _MAX_CONCURRENT_TRACKLETS:
                del concurrent_tracklets[next(iter(concurrent_tracklets))]
            concurrent_tracklets.update(visible_tracklets)
            del concurrent_tracklets[tracklet]


def _is_match(pool: EmbeddingPool, other: EmbeddingPool) -> bool:
    """Compare views of one track. Strangers score higher with the same camera and lighting."""
    threshold = get_match_threshold(1, min(pool.quality, other.quality)) + AMBIGUITY_MARGIN
    return pool.compute_similarity(other) >= threshold


def _is_mismatch(pool: EmbeddingPool | None, view: EmbeddingPool | None) -> bool:
    if pool is None or view is None:
        return False
    return pool.compute_similarity(view) < get_mismatch_threshold(min(pool.quality, view.quality))


def _is_conclusive(pool: EmbeddingPool, margin: float) -> bool:
    """Whether `pool` decides, when its best similarity is `margin` above the match threshold."""
    if pool.weight >= _MAX_UNDECIDED_WEIGHT or pool.view_count >= _MAX_UNDECIDED_VIEW_COUNT:
        return True
    if margin >= 0:
        return margin >= AMBIGUITY_MARGIN or pool.view_count >= _MIN_MATCH_VIEW_COUNT
    return margin < -AMBIGUITY_MARGIN and pool.weight >= _MIN_NEW_PERSON_WEIGHT
