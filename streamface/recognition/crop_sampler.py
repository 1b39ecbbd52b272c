"""Step 1 of recognition: samples aligned crops of tracked faces."""

import math

import numpy as np

from streamface.frame import Face
from streamface.imaging.alignment import crop_aligned_face
from streamface.imaging.image_buffer import ImageBuffer
from streamface.recognition.quality import FULL_QUALITY_FACE_PX, find_quality_issue
from streamface.recognition.thumbnail import compute_thumbnail, has_changed

_BURST_LENGTH = 6
_BURST_INTERVAL_S = 0.15
_STEADY_INTERVAL_S = 1.0
_GROWTH_RATIO = 1.1
# Thumbnails of two aligned people in one scene correlate up to 0.72, or 0.83 with the same hair.
_SAME_PERSON_CORRELATION = 0.9
# Discontinuities in quick succession are fast motion, which lowers one person's correlation too.
_SAME_PERSON_CORRELATION_IN_MOTION = 0.75
_MOTION_WINDOW_S = 0.8


class _CropSchedule:
    """One track's sampling times: a burst after it starts, changes or regains good quality.

    A small face is also sampled whenever it has grown by `_GROWTH_RATIO`.
    """

    def __init__(self) -> None:
        self._check_t = self._sample_t = self._motion_t = -math.inf
        self._remaining_burst_count = _BURST_LENGTH
        self._max_sampled_size_px = 0.0
        self._reference_thumbnail: np.ndarray | None = None
        self._previous_thumbnail: np.ndarray | None = None

    def check_face(self, face: Face, image: ImageBuffer, t: float) -> bool:
        """Return whether to sample a crop. Clears a false-positive `face.appearance_changed`."""
        assert face.landmarks is not None
        is_scheduled = t - self._check_t >= _BURST_INTERVAL_S
        if not (is_scheduled or face.appearance_changed):
            return False
        thumbnail = compute_thumbnail(image, face.landmarks)
        previous_thumbnail, self._previous_thumbnail = self._previous_thumbnail, thumbnail
        if previous_thumbnail is not None and face.appearance_changed:
            face.appearance_changed = self._confirm_change(float(previous_thumbnail @ thumbnail), t)
        if not (is_scheduled or face.appearance_changed):
            return False
        self._check_t = t
        is_changed = face.appearance_changed or has_changed(self._reference_thumbnail, thumbnail)
        if is_changed or self._reference_thumbnail is None:
            self._reference_thumbnail = thumbnail
        if find_quality_issue(face):
            # The first low-quality view is sampled: it signals an occlusion to identification.
            if self._remaining_burst_count < _BURST_LENGTH:
                self._sample_t = -math.inf
            self._remaining_burst_count = _BURST_LENGTH
        elif is_changed or self._remaining_burst_count or self._has_grown(face):
            if is_changed:
                self._remaining_burst_count = _BURST_LENGTH
            self._remaining_burst_count = max(self._remaining_burst_count - 1, 0)
            self._max_sampled_size_px = max(self._max_sampled_size_px, *face.box[2:])
            self._sample_t = -math.inf
        if t - self._sample_t < _STEADY_INTERVAL_S and not face.appearance_changed:
            return False
        self._sample_t = t
        return True

    def _has_grown(self, face: Face) -> bool:
        is_small = self._max_sampled_size_px < FULL_QUALITY_FACE_PX
        return is_small and max(face.box[2:]) >= _GROWTH_RATIO * self._max_sampled_size_px

    def _confirm_change(self, correlation: float, t: float) -> bool:
        """Whether the thumbnails' `correlation` across a discontinuity at `t` indicates a cut."""
        is_in_motion = t - self._motion_t < _MOTION_WINDOW_S
        if correlation >= _SAME_PERSON_CORRELATION_IN_MOTION:
            self._motion_t = t
        return correlation < (
            _SAME_PERSON_CORRELATION_IN_MOTION if is_in_motion else _SAME_PERSON_CORRELATION
        )


class CropSampler:
    """Sets `crop` on one source's faces."""

    def __init__(self) -> None:
        self._schedules: dict[int, _CropSchedule] = {}

    def sample_crops(self, faces: list[Face], image: ImageBuffer, t: float) -> None:
        # A track that missed even one frame gets a new schedule: it may show another person.
        previous_schedules, self._schedules = self._schedules, {}
        for face in faces:
            if face.track is None or face.landmarks is None:
                continue
            schedule = previous_schedules.get(face.track) or _CropSchedule()
            self._schedules[face.track] = schedule
            if schedule.check_face(face, image, t):
                face.crop = crop_aligned_face(image, face.landmarks)
