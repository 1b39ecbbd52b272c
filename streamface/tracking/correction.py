"""Fusion of one network measurement with the points that Gabor phase has tracked."""

import math

import numpy as np

from streamface.imaging.landmarks import BROWS, MOUTH, POINT_COUNT
from streamface.jit.decorators import jit_compile, jit_inline
from streamface.jit.simd import SIMD_WIDTH
from streamface.tracking.motion import solve_in_place

_RIGIDITY_WEIGHTS = np.ones(POINT_COUNT)
_RIGIDITY_WEIGHTS[5:12] = _RIGIDITY_WEIGHTS[MOUTH] = _RIGIDITY_WEIGHTS[BROWS] = 0.2
_NOSE_BRIDGE = 27


@jit_inline
def _fit_affine_residual(
    points: np.ndarray, measured_points: np.ndarray, error_px: np.ndarray
) -> np.ndarray:
    """Return the affine component of `measured_points - points`, by weighted least squares."""
    terms, system = np.ones((POINT_COUNT, 7)), np.zeros((4, SIMD_WIDTH), np.float32)
    for point in range(POINT_COUNT):
        for axis in range(3):
            terms[point, axis] = points[point, axis] - points[_NOSE_BRIDGE, axis]
            terms[point, 4 + axis] = measured_points[point, axis] - points[point, axis]
        weight = _RIGIDITY_WEIGHTS[point] / error_px[point] ** 2
        for row in range(4):
            for column in range(7):
                system[row, column] += weight * terms[point, row] * terms[point, column]
    solve_in_place(system, len(system))
    affine_residual = np.zeros((POINT_COUNT, 3))
    for point in range(POINT_COUNT):
        for axis in range(3):
            for row in range(4):
                affine_residual[point, axis] += terms[point, row] * system[row, 4 + axis]
    return affine_residual


@jit_compile
def fuse_measurement(
    points: np.ndarray, measured_points: np.ndarray, error_px: np.ndarray, occlusion: np.ndarray,
    point_variance: np.ndarray, gain: float, residual_tolerance: float, excess_occlusion: float,
    display_offset: np.ndarray, offset_decay_per_s: np.ndarray,
) -> tuple[np.ndarray, float, float]:  # fmt: skip
    """Return the corrected points, the global gain that was applied, and the maximum local gain.

    The global gain applies to the whole residual, and each point's local gain to its non-affine
    part. `residual_tolerance` is in units of `error_px`. The part of the correction that is to be
    smoothed is subtracted from `display_offset`, and `offset_decay_per_s` receives its decay rate.
    """
    affine_residual, affine_error = _fit_affine_residual(points, measured_points, error_px), 0.0
    for point in range(POINT_COUNT):
        distance_px = math.hypot(affine_residual[point, 0], affine_residual[point, 1])
        affine_error += distance_px / error_px[point] / POINT_COUNT
    # A residual well above the network's expected error is a tracking error, not noise.
    gain += (1 - gain) * min(max(affine_error - residual_tolerance, 0.0) / 1.5, 1.0)

    corrected_points, max_local_gain = np.empty((POINT_COUNT, 3)), 0.0
    for point in range(POINT_COUNT):
        dx = measured_points[point, 0] - points[point, 0] - affine_residual[point, 0]
        dy = measured_points[point, 1] - points[point, 1] - affine_residual[point, 1]
        # With `point_variance`, even a small residual is applied where an eye or the mouth changed.
        variance = ((dx * dx + dy * dy) / (2 * error_px[point]) ** 2) ** 2 + point_variance[point]
        local_gain = variance / (variance + 0.4) * (1 - occlusion[point])
        local_gain /= 1 + (excess_occlusion / 0.1) ** 2
        max_local_gain = max(max_local_gain, local_gain)
        for axis in range(3):
            residual = measured_points[point, axis] - points[point, axis]
            local_residual = residual - affine_residual[point, axis]
            correction = gain * residual + (1 - gain) * local_gain * local_residual
            corrected_points[point, axis] = points[point, axis] + correction
            # Smooth only small corrections: large ones are real motion, which smoothing delays.
            display_offset[point, axis] -= (
                correction * (1 - 0.8 * local_gain) / (1 + (affine_error / 3) ** 4)
            )
        offset_decay_per_s[point] = 4 + 25 * max(local_gain, min(affine_error / 6, 1.0) ** 2)
    return corrected_points, gain, max_local_gain


@jit_compile
def decay_display_offset(
    display_offset: np.ndarray, decay_per_s: np.ndarray, extra_decay_per_s: float, elapsed_s: float
) -> None:
    """Decay `display_offset` exponentially, in place. `decay_per_s` has one rate per point."""
    for point in range(POINT_COUNT):
        decay_factor = math.exp(-(decay_per_s[point] + extra_decay_per_s) * elapsed_s)
        for axis in range(3):
            display_offset[point, axis] *= decay_factor
