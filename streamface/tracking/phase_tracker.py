"""Frame-to-frame tracking of one face's landmarks by Gabor phase, coarse to fine."""

import math

import numpy as np

from streamface.face_shape import load_face_shape
from streamface.gabor.phase import ORIENTATIONS, estimate_displacement, sample_jets
from streamface.gabor.pyramid import build_pyramid
from streamface.imaging.landmarks import POINT_COUNT, ROI_SIDE_PER_RADIUS
from streamface.imaging.roi import (
    Roi,
    crop_roi,
    map_crop_to_image,
    map_image_to_crop,
)
from streamface.jit.decorators import jit_compile, jit_inline
from streamface.jit.simd import SIMD_WIDTH, broadcast, select_less, simd_load, simd_store
from streamface.tracking.motion import (
    DX,
    DY,
    PADDED_POINT_COUNT,
    RIGID_PARAMETER_COUNT,
    XX,
    XY,
    YY,
    fit_motion,
)

CROP_PX = 128
_LEVEL_COUNT = 3
# The finest and coarsest level of each pass. Phase wraps, so a level is used only after the
# coarser ones have reduced the displacement to its range. The last passes run until convergence.
_PASS_LEVELS = np.array([(2, 2), (1, 1), (0, 1), (0, 1), (0, 1)])
_CONVERGENCE_PX = 0.35
# A face's spectrum peaks below the filters' frequency, so phase underestimates displacement.
_DISPLACEMENT_GAIN = 1.15
_ALL_POINTS = np.ones(POINT_COUNT, bool)
_CONFIDENCE_RECOVERY_PER_FRAME = 0.15
# The current crop is reused for a ROI that differs by less than this fraction of its side.
_CROP_REUSE_TOLERANCE = 0.02
# Two rows after a jet's components hold its sampling position, relative to its landmark.
_COMPONENT_COUNT = 2 * ORIENTATIONS
_OFFSET_X, _OFFSET_Y = _COMPONENT_COUNT, _COMPONENT_COUNT + 1


@jit_inline
def _measure_displacements(
    previous_jets: np.ndarray, current_jets: np.ndarray, finest_octave: int, coarsest_octave: int,
    measurements: np.ndarray, mismatch: np.ndarray,
) -> None:  # fmt: skip
    """Write the precision-weighted mean of the levels' displacements to `measurements`."""
    for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
        xx = xy = yy = weighted_dx = weighted_dy = broadcast(0)
        for octave in range(finest_octave, coarsest_octave + 1):
            dx, dy, level_xx, level_xy, level_yy, level_mismatch = estimate_displacement(
                previous_jets[octave], current_jets[octave], start
            )
            scale = 1 << octave
            dx = dx * (scale * _DISPLACEMENT_GAIN) - simd_load(
                previous_jets, (octave, _OFFSET_X, start)
            )
            dy = dy * (scale * _DISPLACEMENT_GAIN) - simd_load(
                previous_jets, (octave, _OFFSET_Y, start)
            )
            level_xx, level_xy, level_yy = (
                level_xx / (scale * scale),
                level_xy / (scale * scale),
                level_yy / (scale * scale),
            )
            xx, xy, yy = xx + level_xx, xy + level_xy, yy + level_yy
            weighted_dx, weighted_dy = (
                weighted_dx + level_xx * dx + level_xy * dy,
                weighted_dy + level_xy * dx + level_yy * dy,
            )
            simd_store(mismatch, (start,), level_mismatch)
        # On a straight edge, rounding could otherwise make the determinant zero.
        determinant = 1.00001 * xx * yy - xy * xy + 1e-9
        simd_store(measurements, (DX, start), (yy * weighted_dx - xy * weighted_dy) / determinant)
        simd_store(measurements, (DY, start), (xx * weighted_dy - xy * weighted_dx) / determinant)
        simd_store(measurements, (XX, start), xx)
        simd_store(measurements, (XY, start), xy)
        simd_store(measurements, (YY, start), yy)


@jit_compile
def _track_crop(
    crop: np.ndarray, points: np.ndarray, previous_roi: Roi, predicted_roi: Roi, modes: np.ndarray,
    visible: np.ndarray, confidence: np.ndarray, jets: np.ndarray, mismatch: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:  # fmt: skip
    """Return the new points, their jets and the head's rotation in radians.

    Updates `confidence` and `mismatch`.
    """
    pyramid, current_jets = build_pyramid(crop), np.zeros(jets.shape, np.float32)
    scratch = np.zeros((10, PADDED_POINT_COUNT), np.float32)
    crop_points, measurements = scratch[:3], scratch[3:8]
    inlier_weights, point_weights = scratch[8], scratch[9]
    frame_motion = np.zeros(RIGID_PARAMETER_COUNT + len(modes), np.float32)
    map_image_to_crop(points, previous_roi, CROP_PX, crop_points)
    for point in range(POINT_COUNT):
        point_weights[point] = visible[point] * confidence[point]
    for pass_index in range(len(_PASS_LEVELS)):
        finest_octave, coarsest_octave = _PASS_LEVELS[pass_index, 0], _PASS_LEVELS[pass_index, 1]
        for octave in range(finest_octave, coarsest_octave + 1):
            sample_jets(
                pyramid[octave], 1 / (1 << octave), crop_points, visible, current_jets[octave]
            )
            for point in range(POINT_COUNT):
                current_jets[octave, _OFFSET_X, point] = crop_points[0, point]
                current_jets[octave, _OFFSET_Y, point] = crop_points[1, point]
        _measure_displacements(
            jets, current_jets, finest_octave, coarsest_octave, measurements, mismatch
        )
        parameter_count = RIGID_PARAMETER_COUNT + len(modes) * (finest_octave < 2)
        displacement_px = fit_motion(
            crop_points,
            modes,
            parameter_count,
            measurements,
            point_weights,
            frame_motion,
            inlier_weights,
        )
        if finest_octave == 0 and displacement_px < _CONVERGENCE_PX:
            break
    for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
        # An occluding edge biases a point for several frames, so confidence recovers slowly.
        next_confidence = simd_load(confidence, (start,)) + _CONFIDENCE_RECOVERY_PER_FRAME
        upper_bound = simd_load(inlier_weights, (start,)) + 0.05
        clamped_confidence = select_less(next_confidence, upper_bound, next_confidence, upper_bound)
        simd_store(confidence, (start,), select_less(clamped_confidence, 1, clamped_confidence, 1))
        for axis in range(2):
            for octave in range(_LEVEL_COUNT):
                index = octave, _OFFSET_X + axis, start
                simd_store(
                    current_jets,
                    index,
                    simd_load(current_jets, index) - simd_load(crop_points, (axis, start)),
                )
    return (
        map_crop_to_image(crop_points, predicted_roi, CROP_PX),
        current_jets,
        math.hypot(frame_motion[4], frame_motion[5]),
    )


@jit_compile
def _sample_pyramid_jets(crop: np.ndarray, points: np.ndarray, roi: Roi) -> np.ndarray:
    pyramid, crop_points = build_pyramid(crop), np.zeros((3, PADDED_POINT_COUNT), np.float32)
    jets = np.zeros((_LEVEL_COUNT, _COMPONENT_COUNT + 2, PADDED_POINT_COUNT), np.float32)
    map_image_to_crop(points, roi, CROP_PX, crop_points)
    for octave in range(_LEVEL_COUNT):
        sample_jets(pyramid[octave], 1 / (1 << octave), crop_points, _ALL_POINTS, jets[octave])
    return jets


def _build_expression_modes() -> np.ndarray:
    """Return the expression modes in crop pixels, with one column per point."""
    face_shape = load_face_shape()
    modes = np.zeros((len(face_shape.expression_mm), 3, PADDED_POINT_COUNT), np.float32)
    modes[..., :POINT_COUNT] = face_shape.expression_mm.mT
    return modes * np.float32(CROP_PX / (ROI_SIDE_PER_RADIUS * face_shape.radius_mm))


_EXPRESSION_MODES_PX = _build_expression_modes()


class PhaseTracker:
    """Stores the previous frame's jets. Points are (68, 3), in image pixels."""

    _roi: Roi
    _crop: np.ndarray
    _jets: np.ndarray
    _modes: np.ndarray

    def __init__(self, gray: np.ndarray, roi: Roi) -> None:
        self.mismatch = np.zeros(PADDED_POINT_COUNT, np.float32)
        """Per point, 0 to 1: the last frame's jet change that displacement does not explain."""
        self._confidence = np.ones(PADDED_POINT_COUNT, np.float32)
        self._update_crop(gray, roi)

    @property
    def jets(self) -> np.ndarray:
        """(levels, components, 68). Later frames do not modify this array."""
        return self._jets[:, :_COMPONENT_COUNT, :POINT_COUNT]

    def track_points(
        self, gray: np.ndarray, points: np.ndarray, previous_roi: Roi, predicted_roi: Roi,
        visible: np.ndarray,
    ) -> tuple[np.ndarray, float]:  # fmt: skip
        """Return the positions of `points` in `gray`, and the head's rotation in radians."""
        self._update_crop(gray, predicted_roi)
        points, self._jets, rotation_rad = _track_crop(
            self._crop, points, previous_roi, predicted_roi, self._modes, visible,
            self._confidence, self._jets, self.mismatch,
        )  # fmt: skip
        return points, rotation_rad

    def reset_jets(
        self, gray: np.ndarray, points: np.ndarray, roi: Roi, rotation: np.ndarray
    ) -> None:
        """Resample the jets after this frame's `points` were corrected externally."""
        if not self._roi.is_close(roi, _CROP_REUSE_TOLERANCE):
            self._update_crop(gray, roi)
        self._jets = _sample_pyramid_jets(self._crop, points, self._roi)
        cos, sin = math.cos(roi.angle_rad), math.sin(roi.angle_rad)
        head_to_crop = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ rotation
        self._modes = head_to_crop.astype(np.float32) @ _EXPRESSION_MODES_PX

    def _update_crop(self, gray: np.ndarray, roi: Roi) -> None:
        # The Gabor filters average over many pixels, so the crop needs no oversampling.
        self._roi, self._crop = roi, crop_roi(gray, roi, CROP_PX, max_step_px=math.inf)
