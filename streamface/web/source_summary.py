"""Accumulates the report's data for one source, frame by frame, in bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamface.frame import Face, Frame
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.oversampling import crop_oversampled
from streamface.people.segments import IdentitySegment, IdentitySegmenter
from streamface.people.snapshots import compute_portrait_score
from streamface.web.jpeg import encode_jpeg

MAX_TRACKS = 2000
MAX_SAMPLES = 1000
_MAX_GAP_S = 0.5
_THUMBNAIL_PX = 128
_THUMBNAIL_OVERSAMPLING = 2


@dataclass(order=True)
class Span:
    start_s: float
    end_s: float


class PoseSample(NamedTuple):
    t: float
    span_index: int
    angles: tuple[float, float, float]


class TrackSummary:
    """One segment of a track, or all of its closed segments that have the same decisions."""

    def __init__(self, track_id: int, file: str | None, segment: IdentitySegment) -> None:
        self.track_id = track_id
        self.segment = segment
        self.file = file
        self.spans: list[Span] = []
        self.samples: list[PoseSample] = []
        self.min_angles = [math.inf] * 3
        self.max_angles = [-math.inf] * 3
        self.thumbnail = b""
        self.thumbnail_score = -1.0
        self._pose_count = 0
        self._stride = 1

    def add_face(self, face: Face, image: ImageBuffer, t: float, previous_t: float) -> None:
        if not self.spans or previous_t - self.spans[-1].end_s > _MAX_GAP_S:
            self.spans.append(Span(t, t))
        self.spans[-1].end_s = t
        if face.yaw is not None and face.pitch is not None and face.roll is not None:
            self._add_angles(t, (face.yaw, face.pitch, face.roll))
        score = compute_portrait_score(face)
        if score > 1.1 * self.thumbnail_score:
            self.thumbnail_score, self.thumbnail = score, _encode_thumbnail(face, image)

    def extend(self, later_track: TrackSummary) -> None:
        """Append the data of a later segment of the same track."""
        spans = later_track.spans
        if spans[0].start_s - self.spans[-1].end_s <= _MAX_GAP_S:
            self.spans[-1].end_s, spans = spans[0].end_s, spans[1:]
        self.spans += spans
        index_offset = len(self.spans) - len(later_track.spans)
        self.samples += [
            sample._replace(span_index=sample.span_index + index_offset)
            for sample in later_track.samples[:: max(self._stride // later_track._stride, 1)]
        ]
        self._limit_samples()
        self._widen_ranges(later_track.min_angles, later_track.max_angles)
        if later_track.thumbnail_score > self.thumbnail_score:
            self.thumbnail_score, self.thumbnail = (
                later_track.thumbnail_score,
                later_track.thumbnail,
            )

    def _add_angles(self, t: float, angles: tuple[float, float, float]) -> None:
        self._widen_ranges(angles, angles)
        if self._pose_count % self._stride == 0:
            self.samples.append(PoseSample(t, len(self.spans) - 1, angles))
        self._pose_count += 1
        self._limit_samples()

    def _widen_ranges(self, min_angles: Sequence[float], max_angles: Sequence[float]) -> None:
        self.min_angles = list(map(min, self.min_angles, min_angles, strict=True))
        self.max_angles = list(map(max, self.max_angles, max_angles, strict=True))

    def _limit_samples(self) -> None:
        if len(self.samples) > MAX_SAMPLES:
            del self.samples[1::2]
            self._stride *= 2


class SourceSummary:
    def __init__(self, source: str, has_identities: bool = False) -> None:
        self.source = source
        self._segmenter = IdentitySegmenter(split_at_discontinuities=has_identities)
        self._open_tracks: dict[int, TrackSummary] = {}
        self._closed_tracks: dict[tuple[int, str | None, int | None], TrackSummary] = {}
        """By track id, name and person id."""
        self.is_full = False
        """Whether tracks beyond `MAX_TRACKS` were omitted."""
        self.frames = self.frames_with_faces = self.width = self.height = 0
        self.start_s = self.end_s = 0.0
        self.is_stills = False
        self.incomplete_reason: str | None = None

    @property
    def track_count(self) -> int:
        return len(self._open_tracks) + len(self._closed_tracks)

    def add_frame(self, frame: Frame) -> None:
        assert frame.t is not None and frame.image is not None
        if not self.frames:
            self.start_s = frame.t
        for face, segment in zip(frame.faces, self._segmenter.assign_segments(frame), strict=True):
            if track := self._select_track_summary(face, segment, frame.file):
                track.add_face(face, frame.image, frame.t, self.end_s)
        self.frames += 1
        self.frames_with_faces += bool(frame.faces)
        self.end_s, self.width, self.height = frame.t, frame.width, frame.height
        self.is_stills = frame.file is not None

    def finish(self) -> list[TrackSummary]:
        """Return the summaries by start time, without brief undecided parts of decided tracks."""
        for track_id in list(self._open_tracks):
            self._close_track(track_id)
        decided_ids = {key[0] for key in self._closed_tracks if key[1:] != (None, None)}
        tracks = [
            track
            for (track_id, *decisions), track in self._closed_tracks.items()
            if track_id not in decided_ids
            or decisions != [None, None]
            or any(span.end_s - span.start_s > _MAX_GAP_S for span in track.spans)
        ]
        return sorted(tracks, key=lambda track: (track.spans[0].start_s, track.track_id))

    def _select_track_summary(
        self, face: Face, segment: IdentitySegment, file: str | None
    ) -> TrackSummary | None:
        assert face.track is not None
        if track := self._open_tracks.get(face.track):
            if track.segment is segment:
                return track
            self._close_track(face.track)
        if self.track_count >= MAX_TRACKS:
            self.is_full = True
            return None
        track = self._open_tracks[face.track] = TrackSummary(face.track, file, segment)
        return track

    def _close_track(self, track_id: int) -> None:
        track = self._open_tracks.pop(track_id)
        key = (track_id, track.segment.name, track.segment.person)
        if (earlier_track := self._closed_tracks.setdefault(key, track)) is not track:
            earlier_track.extend(track)


def _encode_thumbnail(face: Face, image: ImageBuffer) -> bytes:
    x, y, width, height = face.box
    side_px = 1.5 * max(width, height)
    left, top = x + (width - side_px) / 2, y + height * 0.42 - side_px / 2
    scale = side_px / (_THUMBNAIL_OVERSAMPLING * _THUMBNAIL_PX)
    sample_to_image = np.array([[scale, 0, left], [0, scale, top]])
    crop = crop_oversampled(image, sample_to_image, (_THUMBNAIL_PX,) * 2, _THUMBNAIL_OVERSAMPLING)
    return encode_jpeg(ImageBuffer.from_array(crop), _THUMBNAIL_PX)
