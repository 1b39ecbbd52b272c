"""The overlay that anonymises faces. Uncertain detections and lost faces are blurred too."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from streamface.drawing.canvas import Canvas
from streamface.drawing.overlay import OverlayRenderer
from streamface.frame import Face, Frame
from streamface.imaging.image_buffer import ImageBuffer

# The ellipse's axes relative to the face's size. It covers the box corners, forehead and ears.
_ELLIPSE_SCALE = np.array([1.65, 1.95])
_ELLIPSE_UPWARD_OFFSET = 0.1
# The ellipse is downsampled to this many pixels across, which leaves about 3 for the face.
_BLUR_CELL_COUNT = 5
# A lost face is extrapolated at constant velocity for this long. Its ellipse covers that path.
_MAX_EXTRAPOLATION_S = 0.4


@dataclass
class _FaceObservation:
    t: float
    center: np.ndarray
    size: np.ndarray
    velocity_px_s: np.ndarray


class FaceBlurrer:
    """Blurs the frames of one source."""

    def __init__(self, exclude_named: bool, hold_s: float) -> None:
        self._exclude_named = exclude_named
        self._hold_s = hold_s
        self._observations: dict[Hashable, _FaceObservation] = {}
        self._label_renderer = OverlayRenderer()

    def render(self, frame: Frame, untracked_faces: Sequence[Face] = ()) -> ImageBuffer:
        """Return a blurred copy of `frame.image`, including the `untracked_faces`."""
        assert frame.image is not None
        canvas, t = Canvas(frame.image), frame.t or 0.0
        hold_s = 0.0 if frame.file else self._hold_s
        self._observations = {
            key: observation
            for key, observation in self._observations.items()
            if t - observation.t < hold_s
        }
        named_faces = [
            face for face in frame.faces if self._exclude_named and face.name is not None
        ]
        for key, observation in list(self._observations.items()):
            is_tracked_now = isinstance(key, tuple) and any(
                face.track is not None and _contains_point(face, observation.center)
                for face in frame.faces
            )
            if is_tracked_now:
                del self._observations[key]
        for face in (*frame.faces, *untracked_faces):
            self._record_observation(face, t)
        excluded_keys = {_compute_face_key(face) for face in named_faces if face.track is not None}
        for key, observation in self._observations.items():
            if key not in excluded_keys:
                _blur_observation(canvas, observation, t)
        self._label_renderer.draw_labels(canvas, named_faces)
        return canvas.image

    def _record_observation(self, face: Face, t: float) -> None:
        top_left = np.array(face.box[:2], float)
        bottom_right = top_left + face.box[2:]
        if face.landmarks is not None:
            top_left = np.minimum(top_left, face.landmarks.min(axis=0))
            bottom_right = np.maximum(bottom_right, face.landmarks.max(axis=0))
        center, velocity = (top_left + bottom_right) / 2, np.zeros(2)
        # The box of a profile face is narrower than the head.
        size = np.maximum(bottom_right - top_left, 0.85 * (bottom_right - top_left).max())
        if (
            previous_observation := self._observations.get(_compute_face_key(face))
        ) and t > previous_observation.t:
            velocity = (
                previous_observation.velocity_px_s
                + (center - previous_observation.center) / (t - previous_observation.t)
            ) / 2
        self._observations[_compute_face_key(face)] = _FaceObservation(t, center, size, velocity)


def _contains_point(face: Face, point: np.ndarray) -> bool:
    x, y, width, height = face.box
    return x <= point[0] <= x + width and y <= point[1] <= y + height


def _compute_face_key(face: Face) -> Hashable:
    if face.track is not None:
        return face.track
    # Quantise an untracked face's box, so that nearly equal boxes get the same key.
    step_px = 2 ** int(np.log2(max(face.box[2], 8)) - 2)
    return step_px, *(round(value / step_px) for value in face.box)


def _blur_observation(canvas: Canvas, observation: _FaceObservation, t: float) -> None:
    extrapolation_s = min(t - observation.t, _MAX_EXTRAPOLATION_S)
    displacement = np.clip(
        observation.velocity_px_s * extrapolation_s, -2 * observation.size, 2 * observation.size
    )
    size = observation.size * _ELLIPSE_SCALE * (1 + extrapolation_s / 2) + np.abs(displacement)
    center = (
        observation.center + displacement / 2 - (0, _ELLIPSE_UPWARD_OFFSET * observation.size[1])
    )
    x, y = center - size / 2
    canvas.blur_ellipse(x, y, size[0], size[1], _BLUR_CELL_COUNT)
