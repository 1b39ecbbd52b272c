"""Selects the best view of each person in a source, as the snapshot of their visit."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from streamface.frame import Face, Frame
from streamface.people.segments import IdentitySegment, IdentitySegmenter
from streamface.recognition.gallery import serialize_view
from streamface.recognition.view import FaceView, extract_view

_FULL_SCORE_FACE_PX = 128
# After a dissolve, a track keeps its person id until later views have been matched.
_CONFIRMATION_DELAY_S = 2.0
_MAX_ARRIVAL_SNAPSHOTS = 256


class VisitSnapshot(NamedTuple):
    score: float
    view: FaceView


class SnapshotSelector:
    """Holds each segment's best sampled view until it is known whom that view shows."""

    def __init__(self) -> None:
        self._candidates: dict[IdentitySegment, tuple[VisitSnapshot, float]] = {}
        """Each segment's best unreleased snapshot, and its stream time."""

    def add_faces(self, frame: Frame, segments: list[IdentitySegment]) -> None:
        for face, segment in zip(frame.faces, segments, strict=True):
            if face.crop is None or face.landmarks is None:
                continue
            score = compute_portrait_score(face) * _measure_sharpness(face.crop)
            if segment not in self._candidates or score > self._candidates[segment][0].score:
                self._candidates[segment] = VisitSnapshot(score, extract_view(face)), frame.t or 0.0

    def release_snapshots(self, t: float) -> Iterator[tuple[int, VisitSnapshot]]:
        """Yield the person ids and snapshots that are confirmed at `t`, each only once."""
        for segment, (snapshot, snapshot_t) in list(self._candidates.items()):
            is_confirmed = (
                snapshot_t <= segment.decision_t
                or t - snapshot_t >= _CONFIRMATION_DELAY_S
                or (segment.is_closed and not segment.is_contradicted)
            )
            if is_confirmed and segment.person is not None:
                del self._candidates[segment]
                yield segment.person, snapshot
            elif segment.is_closed:
                del self._candidates[segment]


class ArrivalSnapshots:
    """The best snapshot of each recent person in one source, for an output of `visit` events."""

    def __init__(self) -> None:
        self._segmenter = IdentitySegmenter()
        self._selector = SnapshotSelector()
        self._snapshots: dict[int, VisitSnapshot] = {}

    def add_frame(self, frame: Frame) -> None:
        self._selector.add_faces(frame, self._segmenter.assign_segments(frame))
        self._collect_snapshots(frame.t or 0.0)

    def end_tracks(self) -> None:
        self._segmenter.end_tracks()
        self._collect_snapshots(-math.inf)

    def pop_jpeg(self, person_id: int) -> bytes | None:
        snapshot = self._snapshots.pop(person_id, None)
        return serialize_view(snapshot.view, lossless=False)[2] if snapshot else None

    def _collect_snapshots(self, t: float) -> None:
        for person_id, snapshot in self._selector.release_snapshots(t):
            previous_snapshot = self._snapshots.pop(person_id, snapshot)
            self._snapshots[person_id] = max(
                previous_snapshot, snapshot, key=lambda item: item.score
            )
            if len(self._snapshots) > _MAX_ARRIVAL_SNAPSHOTS:
                del self._snapshots[next(iter(self._snapshots))]


def compute_portrait_score(face: Face) -> float:
    """Return a score that is higher for a large, frontal, unoccluded face."""
    frontality = math.cos(math.radians(face.yaw or 0)) * math.cos(math.radians(face.pitch or 0))
    visible_fraction = (
        1 if face.visible is None else int(np.count_nonzero(face.visible)) / len(face.visible)
    )
    size_px = min(float(face.box[3]), _FULL_SCORE_FACE_PX)
    return size_px * float(face.score) * (max(frontality, 0) * visible_fraction) ** 3


def _measure_sharpness(crop: np.ndarray) -> float:
    """The Laplacian's standard deviation in the face's centre, relative to the contrast there."""
    gray = cv2.cvtColor(crop[28:100, 24:88], cv2.COLOR_BGR2GRAY).astype(np.float32)
    denoised_gray = cv2.GaussianBlur(
        gray, (0, 0), 1
    )  # Otherwise sensor noise would count as detail.
    return float(cv2.Laplacian(denoised_gray, cv2.CV_32F).std() / (denoised_gray.std() + 1))
