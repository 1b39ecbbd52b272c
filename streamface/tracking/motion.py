"""Robust fit of rigid head motion and expression modes to noisy point displacements.

Arrays are float32, with one column per point, padded to the SIMD width with columns of weight 0.
"""

import math

import numpy as np

from streamface.imaging.landmarks import POINT_COUNT
from streamface.jit.decorators import jit_inline
from streamface.jit.simd import (
    SIMD_WIDTH,
    broadcast,
    pad_to_simd_width,
    reduce_sum,
    select_less,
    simd_load,
    simd_sqrt,
    simd_store,
)

PADDED_POINT_COUNT = pad_to_simd_width(POINT_COUNT)
# Translation in x and y, scale, and rotation about z, y and x. The expression modes follow.
RIGID_PARAMETER_COUNT = 6
# The rows of `measurements`: the displacement, then its precision matrix.
DX, DY, XX, XY, YY = range(5)
_OUTLIER_MEDIAN_FACTOR = 9.0
_MIN_NOISE_VARIANCE = 0.02
# Added to the outlier threshold in each iteration. It starts high, because otherwise a moving jaw
# would be an outlier on a static face.
_OUTLIER_MARGINS = np.array([30.0, 2.0, 0.1, 0.1])
# The prior standard deviation of each rigid parameter's change per frame, in pixels or radians.
_RIGID_PRIOR_SIGMAS = np.array([20.0, 20.0, 0.02, 0.05, 0.03, 0.03])
# Neighbouring filters overlap, so about this many points equal one independent measurement.
_CORRELATED_POINT_COUNT = 3.0

_POINT_MASK = (np.arange(PADDED_POINT_COUNT) < POINT_COUNT).astype(np.float32)


@jit_inline
def solve_in_place(system: np.ndarray, row_count: int) -> None:
    """Apply Gauss-Jordan elimination to an augmented, positive definite `system`.

    The columns from `row_count` on are right-hand sides, and are replaced by their solutions.
    """
    for pivot in range(row_count):
        inverse_pivot = 1 / system[pivot, pivot]
        # Iterate from right to left, so that the pivot's column is overwritten last.
        for start in range(system.shape[1] - SIMD_WIDTH, pivot - SIMD_WIDTH, -SIMD_WIDTH):
            pivot_row = simd_load(system, (pivot, start)) * inverse_pivot
            for row in range(row_count):
                simd_store(
                    system,
                    (row, start),
                    simd_load(system, (row, start)) - system[row, pivot] * pivot_row,
                )
            simd_store(system, (pivot, start), pivot_row)


@jit_inline
def _estimate_weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted median to within a few percent, by bisection on its logarithm."""
    low, high = math.exp(-10), math.exp(10)
    for _ in range(8):
        midpoint, weight_balance = math.sqrt(low * high), broadcast(0)
        for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
            weight = simd_load(weights, (start,))
            weight_balance += select_less(midpoint, simd_load(values, (start,)), weight, -weight)
        low, high = (midpoint, high) if reduce_sum(weight_balance) > 0 else (low, midpoint)
    return high


@jit_inline
def _build_whitened_jacobian(
    centred_points: np.ndarray,
    modes: np.ndarray,
    parameter_count: int,
    measurements: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Write the Jacobian to `rows`, multiplied by the Cholesky factor of each point's precision.

    This reduces the fit to ordinary least squares. Row `parameter_count` gets the displacements.
    """
    for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
        x, y, z = (
            simd_load(centred_points, (0, start)),
            simd_load(centred_points, (1, start)),
            simd_load(centred_points, (2, start)),
        )
        factor_xx = simd_sqrt(simd_load(measurements, (XX, start)) + 1e-9)
        factor_xy = simd_load(measurements, (XY, start)) / factor_xx
        schur_complement = simd_load(measurements, (YY, start)) - factor_xy * factor_xy
        factor_yy = simd_sqrt(select_less(schur_complement, 1e-12, 1e-12, schur_complement))
        zero, one = broadcast(0), broadcast(1)
        rigid_x, rigid_y = (one, zero, x, -y, z, zero), (zero, one, y, x, zero, -z)
        for row in range(parameter_count + 1):
            if row < RIGID_PARAMETER_COUNT:
                dx, dy = rigid_x[row], rigid_y[row]
            elif row < parameter_count:
                dx, dy = (
                    simd_load(modes, (row - RIGID_PARAMETER_COUNT, 0, start)),
                    simd_load(modes, (row - RIGID_PARAMETER_COUNT, 1, start)),
                )
            else:
                dx, dy = simd_load(measurements, (DX, start)), simd_load(measurements, (DY, start))
            simd_store(rows, (row, start), factor_xx * dx + factor_xy * dy)
            simd_store(rows, (row, PADDED_POINT_COUNT + start), factor_yy * dy)


@jit_inline
def _apply_motion(
    points: np.ndarray,
    centred_points: np.ndarray,
    modes: np.ndarray,
    parameter_count: int,
    step: np.ndarray,
) -> float:
    """Apply the parameter change `step` to `points`, and return their RMS displacement."""
    scale, angle_z, angle_y, angle_x = 1 + step[2], step[3], step[4], step[5]
    squared_shifts = broadcast(0)
    for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
        x, y, z = original_point = (
            simd_load(centred_points, (0, start)),
            simd_load(centred_points, (1, start)),
            simd_load(centred_points, (2, start)),
        )
        # Sequential shears approximate a rotation and preserve volume, so no scale error accrues.
        x += angle_y * z - angle_z * y
        y += angle_z * x - angle_x * z
        z += angle_x * y - angle_y * x
        transformed_point = scale * x + step[0], scale * y + step[1], scale * z
        for axis in range(3):
            shift = transformed_point[axis] - original_point[axis]
            for row in range(RIGID_PARAMETER_COUNT, parameter_count):
                shift += step[row] * simd_load(modes, (row - RIGID_PARAMETER_COUNT, axis, start))
            shift *= simd_load(_POINT_MASK, (start,))
            simd_store(points, (axis, start), simd_load(points, (axis, start)) + shift)
            if axis < 2:
                squared_shifts += shift * shift
    return math.sqrt(reduce_sum(squared_shifts) / POINT_COUNT)


@jit_inline
def fit_motion(
    points: np.ndarray, modes: np.ndarray, parameter_count: int, measurements: np.ndarray,
    confidence: np.ndarray, frame_motion: np.ndarray, inlier_weights: np.ndarray,
) -> float:  # fmt: skip
    """Fit a motion to `measurements` by iteratively reweighted least squares, and move `points`.

    `modes` are the expression modes in pixels. `parameter_count` is `RIGID_PARAMETER_COUNT` plus
    the number of modes to fit. The fit is added to `frame_motion`, this frame's accumulated
    parameters. `inlier_weights` receives 0 to 1 per point. Returns the points' RMS displacement.
    """
    jacobian = np.empty((parameter_count + 2, 2 * PADDED_POINT_COUNT), np.float32)
    target_index, scratch_index = parameter_count, parameter_count + 1
    scratch = np.empty((6, PADDED_POINT_COUNT), np.float32)
    centred_points, median_weights = scratch[:3], scratch[3]
    squared_residuals, weights = scratch[4], scratch[5]
    for axis in range(3):
        sums = broadcast(0)
        for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
            sums += simd_load(points, (axis, start)) * simd_load(_POINT_MASK, (start,))
        for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
            simd_store(
                centred_points,
                (axis, start),
                simd_load(points, (axis, start)) - reduce_sum(sums) / POINT_COUNT,
            )
    for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
        simd_store(
            median_weights,
            (start,),
            select_less(
                1e-6, simd_load(measurements, (XX, start)), simd_load(confidence, (start,)), 0
            ),
        )
    _build_whitened_jacobian(centred_points, modes, parameter_count, measurements, jacobian)

    step = np.zeros(parameter_count, np.float32)
    system = np.zeros(
        (parameter_count, (parameter_count // SIMD_WIDTH + 1) * SIMD_WIDTH), np.float32
    )
    for iteration in range(len(_OUTLIER_MARGINS)):
        for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
            residual_u, residual_v = (
                simd_load(jacobian, (target_index, start)),
                simd_load(jacobian, (target_index, PADDED_POINT_COUNT + start)),
            )
            for row in range(parameter_count):
                residual_u -= step[row] * simd_load(jacobian, (row, start))
                residual_v -= step[row] * simd_load(jacobian, (row, PADDED_POINT_COUNT + start))
            simd_store(
                squared_residuals, (start,), residual_u * residual_u + residual_v * residual_v
            )
        noise_variance = (
            _estimate_weighted_median(squared_residuals, median_weights) + _MIN_NOISE_VARIANCE
        )
        outlier_threshold = _OUTLIER_MEDIAN_FACTOR * noise_variance + _OUTLIER_MARGINS[iteration]
        for start in range(0, PADDED_POINT_COUNT, SIMD_WIDTH):
            residual_ratio = simd_load(squared_residuals, (start,)) / outlier_threshold
            inlier_weight = 1 / (1 + residual_ratio * residual_ratio)
            simd_store(inlier_weights, (start,), inlier_weight)
            simd_store(
                weights,
                (start,),
                simd_load(confidence, (start,))
                * inlier_weight
                / (noise_variance * _CORRELATED_POINT_COUNT),
            )
        if iteration == len(_OUTLIER_MARGINS) - 1:
            break
        for row in range(parameter_count):
            for offset in range(0, 2 * PADDED_POINT_COUNT, SIMD_WIDTH):
                simd_store(
                    jacobian,
                    (scratch_index, offset),
                    simd_load(jacobian, (row, offset))
                    * simd_load(weights, (offset % PADDED_POINT_COUNT,)),
                )
            for column in range(row, parameter_count + 1):
                sums = broadcast(0)
                for offset in range(0, 2 * PADDED_POINT_COUNT, SIMD_WIDTH):
                    sums += simd_load(jacobian, (scratch_index, offset)) * simd_load(
                        jacobian, (column, offset)
                    )
                system[row, column] = reduce_sum(sums)
            for column in range(row):
                system[row, column] = system[column, row]
            # A mode's prior widens with its motion, so a static mode adds no jitter.
            prior_sigma = (
                0.02 + abs(frame_motion[row] + step[row]) + (0.3 if iteration == 0 else 0.0)
            )
            if row < RIGID_PARAMETER_COUNT:
                prior_sigma = _RIGID_PRIOR_SIGMAS[row]
            system[row, row] += 1 / prior_sigma**2
            system[row, target_index] -= frame_motion[row] / prior_sigma**2
        solve_in_place(system, parameter_count)
        for row in range(parameter_count):
            step[row] = system[row, target_index]

    for row in range(parameter_count):
        frame_motion[row] += step[row]
    return _apply_motion(points, centred_points, modes, parameter_count, step)
