"""Step 3 of recognition: names each track by voting over its matches, and re-verifies the name."""

import math
from collections import deque
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamface.frame import Face
from streamface.recognition.gallery_index import GalleryIndex, GalleryMatch

_VOTE_WINDOW = 3
_MAX_MISMATCH_COUNT = 2
_MIN_VERIFICATION_INTERVAL_S = 0.8
_MAX_VERIFICATION_INTERVAL_S = 4.0
# A similarity below this fraction of the person's earlier one suggests an identity switch.
_MIN_SIMILARITY_RATIO = 0.6
_MIN_SIMILARITY_RATIO_AFTER_CUT = 2 / 3
# A track that starts this soon after another one disappeared may follow a cut.
_REPLACEMENT_WINDOW_S = 0.5
_QUALITY_IMPROVEMENT_RATIO = 1.05
# At each quality, the margins by which a stranger's similarity must fall short of the threshold.
_STRANGER_QUALITIES, _STRANGER_MARGIN_COUNTS = (0.35, 0.6, 0.8, 1), (4, 2, 1, 0)
# A track whose quality has not improved for this long is decided with the views that it has.
_IMPROVEMENT_TIMEOUT_S = 2.0


class IdentityDecision(NamedTuple):
    track: int
    name: str | None
    similarity: float | None


@dataclass
class _TrackIdentity:
    last_seen_t: float
    name: str | None = None
    similarity: float | None = None
    is_stable: bool = False
    """No match is needed until `verification_interval_s` after `verified_t`."""
    is_withheld: bool = False
    """The track was interrupted or mismatched its name, and no view has confirmed it since."""
    follows_cut: bool = False
    """The face may have replaced another in the same scene, and has not been named since."""
    published_decision: IdentityDecision | None = None
    is_decided: bool = False
    votes: deque[str | None] = field(default_factory=lambda: deque(maxlen=_VOTE_WINDOW))
    best_quality: float = 0.0
    improved_t: float = -math.inf
    """When `best_quality` last increased by `_QUALITY_IMPROVEMENT_RATIO`."""
    attempt_count: int = 0
    mismatch_count: int = 0
    verified_t: float = -math.inf
    verification_interval_s: float = _MIN_VERIFICATION_INTERVAL_S
    conflict_similarities: dict[str, float] = field(default_factory=dict)
    """For each name that a conflict assigned to another face, that face's similarity."""


class TrackIdentifier:
    """The identities of one source's tracks.

    For each frame, call `observe_tracks`, `needs_match`, `record_match` and `assign_names`.
    """

    def __init__(self, gallery_index: GalleryIndex) -> None:
        self.gallery_index = gallery_index
        self._identities: dict[int, _TrackIdentity] = {}
        self._updated_ids: set[int] = set()
        self._previous_t = self._disappearance_t = -math.inf
        self._visible_ids: set[int] = set()
        self._last_similarities: dict[str, float] = {}

    def observe_tracks(
        self,
        track_ids: Iterable[int],
        t: float,
        changed_ids: Container[int] = (),
        scene_cut: bool = False,
    ) -> list[int]:
        """Record a new frame's tracks, and return the ids of those that may have changed person.

        These were absent from the previous frame, or are in `changed_ids`. Their names are
        withheld until a view confirms them. `scene_cut` means that the background changed too.
        """
        previous_ids, self._visible_ids = self._visible_ids, set(track_ids)
        if scene_cut:
            self._disappearance_t = -math.inf
        elif not previous_ids <= self._visible_ids:
            self._disappearance_t = t
        interrupted_ids = []
        for track_id in self._visible_ids:
            if (identity := self._identities.get(track_id)) is None:
                follows_cut = t - self._disappearance_t <= _REPLACEMENT_WINDOW_S
                self._identities[track_id] = _TrackIdentity(t, follows_cut=follows_cut)
                continue
            if identity.last_seen_t < self._previous_t or track_id in changed_ids:
                identity.follows_cut |= (
                    track_id in changed_ids and t - identity.last_seen_t <= _REPLACEMENT_WINDOW_S
                )
                identity.verification_interval_s = _MIN_VERIFICATION_INTERVAL_S
                identity.is_withheld, identity.is_stable = identity.name is not None, False
                identity.votes.clear()
                interrupted_ids.append(track_id)
            identity.last_seen_t = t
        self._previous_t = t
        return interrupted_ids

    def get_name(self, track_id: int) -> str | None:
        return self._identities[track_id].name

    def is_name_pending(self, track_id: int) -> bool:
        identity = self._identities[track_id]
        return identity.is_withheld or not identity.is_decided

    def needs_match(
        self, track_id: int, quality: float, t: float, is_changed: bool = False
    ) -> bool:
        """Whether to match a view. `is_changed`: it differs from the last matched view."""
        identity = self._identities[track_id]
        if not quality:
            # An identity switch is more likely during an occlusion or a large rotation.
            identity.verification_interval_s = min(
                identity.verification_interval_s, 2 * _MIN_VERIFICATION_INTERVAL_S
            )
            return identity.is_withheld
        if is_changed if identity.name is not None else _is_improvement(identity, quality):
            return True
        interval_s = (
            _MIN_VERIFICATION_INTERVAL_S if is_changed else identity.verification_interval_s
        )
        return not identity.is_stable or t - identity.verified_t >= interval_s

    def record_match(
        self, track_id: int, match: GalleryMatch, quality: float, is_only_view: bool = False
    ) -> None:
        """Update a track's identity. At `quality` 0, it can confirm a name, but not change it."""
        identity = self._identities[track_id]
        if _is_improvement(identity, quality):
            identity.best_quality, identity.improved_t = quality, identity.last_seen_t
        is_good_quality = quality > 0
        identity.attempt_count += is_good_quality
        vote = self._select_vote(identity, match) if is_good_quality else None
        self._updated_ids.add(track_id)
        if identity.name is not None:
            self._verify_name(identity, identity.name, vote, match, is_good_quality)
        elif is_good_quality:
            self._add_vote(identity, vote, match, is_only_view)

    def mark_unknown(self, track_id: int) -> None:
        """Decide that a track, which will have no good-quality view, is not in the gallery."""
        self._set_identity(self._identities[track_id], None, None)
        self._updated_ids.add(track_id)

    def assign_names(self, faces: Iterable[Face], is_still: bool = False) -> list[IdentityDecision]:
        """Set the names of a frame's faces, and return the new decisions.

        In a video, at most one face gets each name. A still may repeat a person.
        """
        assignments: dict[str, tuple[int, Face]] = {}
        for face in faces:
            if face.track is None or (identity := self._identities.get(face.track)) is None:
                continue
            if identity.name is None or identity.is_withheld:
                continue
            if is_still:
                face.name, face.similarity = identity.name, identity.similarity
                continue
            name, candidate = identity.name, (face.track, face)
            if name in assignments:
                rejected_pair, candidate = sorted(
                    (candidate, assignments[name]), key=lambda pair: self._get_priority(pair[0])
                )
                self._revoke_name(rejected_pair[0], name, preferred_track_id=candidate[0])
            assignments[name] = candidate
        for name, (track_id, face) in assignments.items():
            face.name, face.similarity = name, self._identities[track_id].similarity
        return self._collect_new_decisions() if self._updated_ids else []

    def replace_gallery_index(self, gallery_index: GalleryIndex) -> None:
        """Apply a changed gallery: tracks get the new names of renamed people, or lose a name."""
        old_people = self.gallery_index.people
        new_names_by_embeddings = {
            embeddings.tobytes(): name
            for name, embeddings in gallery_index.people.items()
            if name not in old_people
        }
        for track_id, identity in self._identities.items():
            if identity.name is not None and identity.name not in gallery_index.people:
                name = new_names_by_embeddings.get(old_people[identity.name].tobytes())
                identity.name, identity.similarity = name, identity.similarity if name else None
                identity.is_withheld &= name is not None
                self._updated_ids.add(track_id)
            identity.is_stable, identity.attempt_count = False, 0
            identity.verification_interval_s = _MIN_VERIFICATION_INTERVAL_S
            identity.votes.clear()
            identity.conflict_similarities.clear()
        self._last_similarities.clear()
        self.gallery_index = gallery_index

    def remove_track(self, track_id: int) -> None:
        self._identities.pop(track_id, None)
        self._updated_ids.discard(track_id)

    def _select_vote(self, identity: _TrackIdentity, match: GalleryMatch) -> str | None:
        name = self.gallery_index.select_name(match, identity.attempt_count)
        if name is None:
            return None
        threshold = max(
            identity.conflict_similarities.get(name, -1), self._get_cut_threshold(identity, name)
        )
        return name if match.similarities[name] >= threshold else None

    def _get_cut_threshold(self, identity: _TrackIdentity, name: str) -> float:
        """The similarity that `name` needs after a cut, or -1 if `identity` follows none.

        With the same camera and lighting, an impostor can pass the usual threshold, but stays far
        below the similarity that the person last had in this source.
        """
        if not identity.follows_cut:
            return -1
        thresholds = self.gallery_index.matcher.thresholds
        last_similarity = self._last_similarities.get(name, 0)
        return min(
            _MIN_SIMILARITY_RATIO_AFTER_CUT * last_similarity,
            thresholds.base + 2 * thresholds.margin,
        )

    def _verify_name(
        self,
        identity: _TrackIdentity,
        name: str,
        vote: str | None,
        match: GalleryMatch,
        is_good_quality: bool,
    ) -> None:
        """Confirm, withhold or replace the `name` that a track already has."""
        similarity = match.similarities.get(name, -1)
        threshold = max(
            self.gallery_index.matcher.thresholds.get_retention_threshold(identity.similarity or 0),
            self._get_cut_threshold(identity, name),
        )
        if similarity >= threshold and vote in (None, name):
            identity.is_withheld, identity.follows_cut, identity.mismatch_count = False, False, 0
            identity.similarity = max(similarity, identity.similarity or similarity)
            self._last_similarities[name] = similarity
            self._schedule_verification(identity)
            identity.is_stable = similarity >= _MIN_SIMILARITY_RATIO * identity.similarity
        elif is_good_quality:
            identity.mismatch_count += 1
            identity.is_withheld |= similarity < threshold / 2 or vote is not None
            identity.is_stable = False
            if identity.mismatch_count == 1:
                identity.votes.clear()
            identity.votes.append(vote)
            if identity.mismatch_count >= _MAX_MISMATCH_COUNT:
                new_name = vote if identity.votes.count(vote) > 1 else None
                self._set_identity(identity, new_name, match.similarity)

    def _add_vote(
        self, identity: _TrackIdentity, vote: str | None, match: GalleryMatch, is_only_view: bool
    ) -> None:
        """Count a vote for an unnamed track, and decide if the votes suffice."""
        identity.votes.append(vote)
        if vote is None:
            if is_only_view or self._is_stranger(identity, match):
                self._set_identity(identity, None, match.similarity)
            return
        threshold = self.gallery_index.get_threshold(match, identity.attempt_count)
        margin = self.gallery_index.matcher.thresholds.margin
        is_confident = match.similarities[vote] >= threshold + margin
        is_confident |= match.view_count >= _VOTE_WINDOW
        is_unanimous = set(identity.votes) <= {vote, None}
        if is_only_view or (is_unanimous and (is_confident or identity.votes.count(vote) > 1)):
            self._set_identity(identity, vote, match.similarity)
        else:
            identity.is_stable = False

    def _is_stranger(self, identity: _TrackIdentity, match: GalleryMatch) -> bool:
        """Whether the views are evidence of a stranger, rather than too poor to identify anyone."""
        if identity.votes.count(None) < _VOTE_WINDOW:
            return False
        has_timed_out = identity.last_seen_t - identity.improved_t >= _IMPROVEMENT_TIMEOUT_S
        if match.similarity is None or identity.is_decided or has_timed_out:
            return True
        margin_count = np.interp(
            identity.best_quality, _STRANGER_QUALITIES, _STRANGER_MARGIN_COUNTS
        )
        similarity_deficit = (
            self.gallery_index.get_threshold(match, identity.attempt_count) - match.similarity
        )
        return bool(
            max(similarity_deficit, 0)
            >= margin_count * self.gallery_index.matcher.thresholds.margin
        )

    def _set_identity(
        self, identity: _TrackIdentity, name: str | None, similarity: float | None
    ) -> None:
        if name != identity.name:
            identity.verification_interval_s = _MIN_VERIFICATION_INTERVAL_S
        identity.name, identity.similarity = name, similarity
        if name is not None:
            identity.follows_cut, self._last_similarities[name] = False, similarity or 0
        identity.is_decided, identity.is_withheld, identity.mismatch_count = True, False, 0
        self._schedule_verification(identity)

    def _schedule_verification(self, identity: _TrackIdentity) -> None:
        """Apply exponential backoff while the identity stays stable."""
        if identity.is_stable:
            identity.verification_interval_s = min(
                2 * identity.verification_interval_s, _MAX_VERIFICATION_INTERVAL_S
            )
        identity.is_stable, identity.verified_t = True, identity.last_seen_t

    def _get_priority(self, track_id: int) -> float:
        """The similarity, plus `margin` as hysteresis if the track's name is already published."""
        identity = self._identities[track_id]
        margin = self.gallery_index.matcher.thresholds.margin
        return (identity.similarity or 0) + _is_published(identity) * margin

    def _revoke_name(self, track_id: int, name: str, preferred_track_id: int) -> None:
        identity = self._identities[track_id]
        identity.conflict_similarities[name] = self._identities[preferred_track_id].similarity or 0
        identity.votes.clear()
        self._set_identity(identity, None, identity.similarity)
        self._updated_ids.add(track_id)

    def _collect_new_decisions(self) -> list[IdentityDecision]:
        decisions = []
        for track_id in sorted(self._updated_ids):
            identity = self._identities[track_id]
            if identity.is_decided and not _is_published(identity):
                decision = IdentityDecision(track_id, identity.name, identity.similarity)
                identity.published_decision = decision
                decisions.append(decision)
        self._updated_ids.clear()
        # Revocations come first, so that no subscriber sees one name on two tracks.
        return sorted(decisions, key=lambda decision: decision.name is not None)


def _is_improvement(identity: _TrackIdentity, quality: float) -> bool:
    return quality > _QUALITY_IMPROVEMENT_RATIO * identity.best_quality


def _is_published(identity: _TrackIdentity) -> bool:
    decision = identity.published_decision
    return decision is not None and decision.name == identity.name
