"""Estimates angles and position from landmarks, with the generic PWLM and per-track state."""

import math
from collections.abc import Iterable

import numpy as np

from streamface.frame import Face
from streamface.imaging.landmarks import POINT_COUNT
from streamface.pose import kernel
from streamface.pose.angles import Pose, compute_focal_length_px
from streamface.pose.generic import load_generic_model

# A landmark's weight ramps up over this time after an occlusion, to keep the pose continuous.
_WEIGHT_RAMP_S = 0.3
# The time constant with which occluded landmarks decay from their last position on the head to the
# person's mean shape.
_RELAXATION_S = 1.0
# The time constant of the moving average that estimates the person's mean shape.
_ADAPTATION_S = 5.0
# With fewer visible landmarks, the tracker's estimates of the occluded ones are also used.
_MIN_VISIBLE_COUNT = 12
# A larger RMS shape change between frames means that the iteration diverged.
_DIVERGENCE_THRESHOLD_MM = 12.0
_ALL_VISIBLE = np.ones(POINT_COUNT, bool)


class _HeadState:
    """The pose and shape estimate of one track."""

    def __init__(self) -> None:
        self._model = load_generic_model()
        self._radius_mm = math.sqrt(self._model.mean_mm @ self._model.mean_mm / POINT_COUNT)
        # Inputs are copied into these buffers, so that Numba compiles only one signature.
        self._points, self._visible = np.zeros((3, POINT_COUNT)), _ALL_VISIBLE.copy()
        self._point_weights, self._state = np.ones(POINT_COUNT), np.zeros(kernel.STATE_SIZE)
        self._shape_history, self._rotation = np.empty((2, 3 * POINT_COUNT)), np.eye(3)
        self._t, self._frame_count = 0.0, 0

    def update(
        self, landmarks: np.ndarray, depth: np.ndarray | None, visible: np.ndarray | None, t: float
    ) -> tuple[Pose, float, float, float] | None:
        """Return the pose, centre x and y in pixels, and pixels per mm; None if degenerate."""
        self._points[:2] = landmarks.T
        self._points[2] = 0 if depth is None else depth
        has_depth = depth is not None
        elapsed_s, self._t = max(t - self._t, 1e-3), t
        residual_mm = math.inf
        if self._frame_count:
            has_enough_visible = (
                visible is not None and np.count_nonzero(visible) >= _MIN_VISIBLE_COUNT
            )
            self._visible[:] = visible if has_enough_visible else _ALL_VISIBLE
            x, y, scale, residual_mm = self._refine_pose(has_depth, elapsed_s)
        if not residual_mm < _DIVERGENCE_THRESHOLD_MM:
            if not self._initialize_pose(has_depth):
                return None
            x, y, scale, _ = self._refine_pose(has_depth, math.inf)
        return Pose.from_matrix(self._rotation), x, y, scale

    def _refine_pose(self, has_depth: bool, elapsed_s: float) -> tuple[float, float, float, float]:
        model = self._model
        self._frame_count += 1
        return kernel.update_pose(
            self._points,
            has_depth,
            self._visible,
            self._point_weights,
            min(elapsed_s / _WEIGHT_RAMP_S, 1.0),
            min(elapsed_s / _RELAXATION_S, 1.0),
            min(max(elapsed_s / _ADAPTATION_S, 1 / self._frame_count), 1.0),
            self._state,
            self._shape_history,
            self._rotation,
            model.centers,
            model.synthesis,
            model.analysis if has_depth else model.flat_analysis,
            model.modes,
            model.priors,
            model.placement,
            self._radius_mm,
        )

    def _initialize_pose(self, has_depth: bool) -> bool:
        """Initialise at the local model that best matches under 2D rotation (Okada's eq. 6.6).

        There is no shape history yet, so occluded landmarks are used too. Returns False if the
        landmarks are degenerate.
        """
        self._frame_count = 0
        if not np.isfinite(self._points).all() or not np.ptp(self._points[:2], axis=1).all():
            return False
        model, axis_count = self._model, 3 if has_depth else 2
        points = (self._points - self._points.mean(axis=1, keepdims=True))[:axis_count]
        shapes = model.synthesis[:, 2:].sum(axis=1).reshape(-1, 3, POINT_COUNT)[:, :axis_count]
        if not has_depth:
            # Without depth, a rear view is a mirrored frontal view, so rear models are excluded.
            shapes = shapes * (np.abs(model.centers[:, :1, None]) < 1.6)
        planar_correlations = (shapes[:, 0] - 1j * shapes[:, 1]) @ (points[0] + 1j * points[1])
        correlations = np.abs(planar_correlations) + (shapes[:, 2:] * points[2:]).sum(axis=(1, 2))
        squared_norms = np.square(shapes).sum(axis=(1, 2)) + 1e-9
        best_index = np.argmax(correlations / np.sqrt(squared_norms))
        self._state[:] = (
            *model.centers[best_index, :2],
            np.angle(planar_correlations[best_index]),
            correlations[best_index] / squared_norms[best_index],
        )
        self._shape_history[:], self._visible[:], self._point_weights[:] = model.mean_mm, True, 1
        return True


class PoseEstimator:
    """Sets `yaw`, `pitch`, `roll` and `position` on the faces of one stream."""

    def __init__(self, fov_deg: float = 60.0) -> None:
        self.fov_deg = fov_deg
        self._head_states: dict[int, _HeadState] = {}

    def update(self, faces: Iterable[Face], width: int, height: int, t: float) -> None:
        """Update `faces` in place. Untracked faces use no history; faces without landmarks are
        skipped.
        """
        for face in faces:
            if face.landmarks is None:
                continue
            if face.track is None:
                head_state = _HeadState()
            else:
                head_state = self._head_states.get(face.track) or self._head_states.setdefault(
                    face.track, _HeadState()
                )
            if estimate := head_state.update(face.landmarks, face.depth, face.visible, t):
                (face.yaw, face.pitch, face.roll), x, y, px_per_mm = estimate
                face.position = (
                    (x - (width - 1) / 2) / px_per_mm,
                    (y - (height - 1) / 2) / px_per_mm,
                    compute_focal_length_px(width, self.fov_deg) / px_per_mm,
                )

    def remove_track(self, track_id: int) -> None:
        self._head_states.pop(track_id, None)


def estimate_pose(shape: np.ndarray) -> Pose:
    """Estimate the pose of a (68, 3) shape of x, y and depth or, less accurately, a (68, 2) one."""
    estimate = _HeadState().update(
        shape[:, :2], shape[:, 2] if shape.shape[1] == 3 else None, None, 0.0
    )
    if estimate is None:
        raise ValueError("`shape` must be finite, with a non-zero extent in x and in y")
    return estimate[0]
