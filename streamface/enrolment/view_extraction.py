"""Selects the subject of a photo or a clip, and extracts good-quality views of that face."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from streamface.errors import StreamfaceError
from streamface.frame import Face
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.landmarks import INNER
from streamface.media.files import read_clip
from streamface.media.photos import read_photo
from streamface.media.sources import VIDEO_SUFFIXES
from streamface.recognition.matcher import Matcher
from streamface.recognition.quality import find_quality_issue
from streamface.recognition.view import FaceView, extract_view

DOMINANCE_RATIO = 1.8
"""Minimum ratio of the subject's area (photo) or screen time (clip) to that of other faces."""
VIEWS_PER_CLIP = 24
MAX_CLIP_S = 180
_SAMPLE_INTERVAL_S = 0.2
_REFERENCE_VIEW_COUNT = 6
_TIME_WEIGHT_DEG_PER_S = 2.0
"""In the distance between two views, one second equals this many degrees of pose."""
_MAX_COMPARABLE_ANGLE_DEG = 15
_MAX_COMPARABLE_OCCLUSION = 0.05
"""Beyond these limits, two views of one person can be as dissimilar as views of two people."""
_NO_FACE_REASON = "no face was found"


class NoClearFaceError(StreamfaceError):
    """The file is readable, but has no dominant face of good quality."""


def extract_views(path: Path, matcher: Matcher) -> list[FaceView]:
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return extract_clip_views(read_clip(path), matcher)
    image = read_photo(path)
    face = select_dominant_face(analyze_photo(image), image)
    _require_good_quality(face)
    return [extract_view(face, image)]


def analyze_photo(image: ImageBuffer) -> list[Face]:
    """Return the faces of a still image, with landmarks and pose. Thread-safe."""
    with closing(SynchronousRunner("detect", "track", "pose")) as runner:
        return runner.process_still(image).faces


def select_dominant_face(faces: list[Face], image: ImageBuffer) -> Face:
    def compute_weighted_area(face: Face) -> float:
        x, y, width, height = face.box
        inside_fraction_x = max(min(x + width, image.width) - max(x, 0), 0) / width
        inside_fraction_y = max(min(y + height, image.height) - max(y, 0), 0) / height
        # The longer side is independent of yaw. A face that the border truncates is rarely the
        # subject, so it is down-weighted.
        return (max(width, height) * inside_fraction_x * inside_fraction_y) ** 2

    if not faces:
        raise NoClearFaceError(_NO_FACE_REASON)
    largest_face, *other_faces = sorted(faces, key=compute_weighted_area, reverse=True)
    second_area = compute_weighted_area(other_faces[0]) if other_faces else 0
    if compute_weighted_area(largest_face) < DOMINANCE_RATIO * second_area:
        raise NoClearFaceError(
            f"none of its {len(faces)} faces has {DOMINANCE_RATIO} times the area of every other: "
            "crop it"
        )
    return largest_face


def _require_good_quality(face: Face) -> None:
    if quality_issue := find_quality_issue(face):
        raise NoClearFaceError(f"the face is {quality_issue}")


@dataclass
class _TrackSamples:
    sample_count: int = 0
    """Includes the samples whose views were discarded."""
    views: list[FaceView] = field(default_factory=list)
    coordinates: list[tuple[float, float, float]] = field(default_factory=list)
    """Yaw, pitch and weighted time of each view, in degrees."""

    def select_diverse_views(self) -> None:
        """Keep `VIEWS_PER_CLIP` views by farthest-point sampling, from the most frontal one."""
        coordinates = np.array(self.coordinates)
        indices = [int(np.hypot(coordinates[:, 0], coordinates[:, 1]).argmin())]
        distances = np.full(len(coordinates), np.inf)
        while len(indices) < min(VIEWS_PER_CLIP, len(coordinates)):
            offsets = coordinates - coordinates[indices[-1]]
            distances = np.minimum(distances, np.linalg.norm(offsets, axis=1))
            indices.append(int(distances.argmax()))
        self._retain_views(indices)

    def remove_outliers(self, matcher: Matcher) -> float:
        """Remove the views of other people, and return their fraction of all views.

        A dissolve or two crossing faces can cause an identity switch within a track.
        """
        keys = matcher.embed_all(self.views)[:, : matcher.key_size]
        similarities = keys @ keys.T
        medoid = int(similarities.sum(axis=1).argmax())
        np.fill_diagonal(similarities, 0)
        angles = np.array(self.coordinates)[:, :2]
        occlusions = np.array([~view.visible[INNER] for view in self.views]).mean(axis=1)
        threshold = matcher.thresholds.get_retention_threshold(np.median(similarities[medoid]))
        is_outlier = similarities[medoid] < threshold
        is_outlier &= np.linalg.norm(angles - angles[medoid], axis=1) < _MAX_COMPARABLE_ANGLE_DEG
        is_outlier &= occlusions + occlusions[medoid] < _MAX_COMPARABLE_OCCLUSION
        is_outlier[medoid] = False
        if np.count_nonzero(is_outlier) < 2:  # Motion blur or an expression explains a single one.
            return 0.0
        is_outlier |= similarities[is_outlier].mean(axis=0) > similarities[medoid]
        is_outlier[medoid] = False
        self._retain_views(np.flatnonzero(~is_outlier).tolist())
        return float(is_outlier.mean())

    def _retain_views(self, indices: list[int]) -> None:
        self.views = [self.views[index] for index in indices]
        self.coordinates = [self.coordinates[index] for index in indices]


def extract_clip_views(
    frames: Iterable[tuple[float, ImageBuffer]], matcher: Matcher
) -> list[FaceView]:
    tracks, other_count = _collect_track_samples(frames)
    # One person can have several tracks, and an edited clip can show several people in sequence.
    subject, *other_tracks = sorted(tracks, key=lambda track: track.sample_count, reverse=True)
    subject.select_diverse_views()
    reference_embeddings = matcher.embed_all(
        subject.views[:_REFERENCE_VIEW_COUNT] if other_tracks else []
    )
    for track in other_tracks:
        track.select_diverse_views()
        similarity = matcher.compute_similarity(matcher.embed(track.views[0]), reference_embeddings)
        if similarity >= matcher.thresholds.base:
            subject.sample_count += track.sample_count
            subject.views += track.views
            subject.coordinates += track.coordinates
        else:
            other_count += track.sample_count
    subject.select_diverse_views()
    outlier_count = subject.sample_count * subject.remove_outliers(matcher)
    if subject.sample_count - outlier_count < DOMINANCE_RATIO * (other_count + outlier_count):
        raise NoClearFaceError(
            f"it shows several people, and none for {DOMINANCE_RATIO} times as long as the others: "
            "trim it"
        )
    return subject.views


def _collect_track_samples(
    frames: Iterable[tuple[float, ImageBuffer]],
) -> tuple[list[_TrackSamples], int]:
    """Return the samples of each dominant track, and the count of frames with no dominant face.

    If there is no sample, raises `NoClearFaceError` with the reason for the last rejection.
    """
    tracks: dict[int | None, _TrackSamples] = defaultdict(_TrackSamples)
    ambiguous_count, rejection_reason = 0, _NO_FACE_REASON
    for t, image, faces in _sample_frames(frames):
        face = None
        try:
            face = select_dominant_face(faces, image)
            _require_good_quality(face)
        except NoClearFaceError as error:
            ambiguous_count += face is None
            rejection_reason = str(error)
            continue
        track = tracks[face.track]
        track.sample_count += 1
        track.views.append(extract_view(face, image))
        track.coordinates.append((face.yaw or 0, face.pitch or 0, t * _TIME_WEIGHT_DEG_PER_S))
        if len(track.views) >= 3 * VIEWS_PER_CLIP:
            track.select_diverse_views()
    if not tracks:
        raise NoClearFaceError(rejection_reason)
    return list(tracks.values()), ambiguous_count


def _sample_frames(
    frames: Iterable[tuple[float, ImageBuffer]],
) -> Iterator[tuple[float, ImageBuffer, list[Face]]]:
    """Track every frame, and yield one with faces and their pose every `_SAMPLE_INTERVAL_S`."""
    next_sample_t = 0.0
    with (
        closing(SynchronousRunner("detect", "track")) as tracking_runner,
        closing(SynchronousRunner("pose")) as pose_runner,
    ):
        for t, image in frames:
            if t > MAX_CLIP_S:
                break
            frame = tracking_runner.process_image(image, t)
            if t >= next_sample_t and frame.faces:
                next_sample_t = t + _SAMPLE_INTERVAL_S
                yield t, image, pose_runner.process_frame(frame).faces
