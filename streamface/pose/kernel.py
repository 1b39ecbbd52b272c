"""The estimator's compiled inner loop. Shapes are (3, 68): rows of x, y and depth.

Its Euler angles differ from the public ones: pan about the head's vertical axis, then tilt about
the image's x axis, then rotation in the image plane. The last is a 2D rotation that needs no local
models, and profile views have no gimbal lock.
"""

import math

import numpy as np

from streamface.imaging.landmarks import POINT_COUNT
from streamface.jit.decorators import jit_compile, jit_inline

# Row indices of a track's `shape_history`, which is in millimetres and head coordinates.
LAST_SHAPE, PERSON_SHAPE = 0, 1
# Indices into a track's `state`.
PAN, TILT, IN_PLANE, PX_PER_MM, STATE_SIZE = 0, 1, 2, 3, 4

_VECTOR_LENGTH = 3 * POINT_COUNT
_MAX_STEPS = 12
_MAX_STEP_RAD = 0.35
# A step removes all but a few percent of the error, so the iteration stops below this size.
_CONVERGENCE_TOLERANCE = 0.01
# Subtracted from every Gaussian, so that a distant model's weight reaches 0 continuously.
_NEGLIGIBLE_WEIGHT = 2e-3


@jit_inline
def _set_rotation(state: np.ndarray, rotation: np.ndarray) -> None:
    ca, sa = math.cos(state[PAN]), math.sin(state[PAN])
    cb, sb = math.cos(state[TILT]), math.sin(state[TILT])
    cc, sc = math.cos(state[IN_PLANE]), math.sin(state[IN_PLANE])
    rotation[0, 0], rotation[1, 0] = cc * ca - sc * sb * sa, sc * ca + cc * sb * sa
    rotation[0, 1], rotation[1, 1] = -sc * cb, cc * cb
    rotation[0, 2], rotation[1, 2] = cc * sa + sc * sb * ca, sc * sa - cc * sb * ca
    rotation[2, 0], rotation[2, 1], rotation[2, 2] = -cb * sa, sb, cb * ca


@jit_inline
def _compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@jit_inline
def _compute_cholesky(
    modes: np.ndarray, priors: np.ndarray, fit_weights: np.ndarray, cholesky: np.ndarray
) -> None:
    """Write to `cholesky` the Cholesky factor of the weighted normal equations that fit `modes`."""
    weighted_mode = np.empty(_VECTOR_LENGTH)
    for i in range(len(modes)):
        for index in range(_VECTOR_LENGTH):
            weighted_mode[index] = modes[i, index] * fit_weights[index]
        for j in range(i + 1):
            total = _compute_dot(weighted_mode, modes[j])
            for k in range(j):
                total -= cholesky[i, k] * cholesky[j, k]
            cholesky[i, j] = math.sqrt(total + priors[i]) if i == j else total / cholesky[j, j]


@jit_inline
def _impute_occluded_points(
    shape: np.ndarray,
    expected: np.ndarray,
    point_weights: np.ndarray,
    fit_weights: np.ndarray,
    modes: np.ndarray,
    cholesky: np.ndarray,
) -> None:
    """Impute the occluded points of `shape` by fitting `modes` to the visible points."""
    weighted_residual, imputed_shape, coefficients = (
        np.empty(_VECTOR_LENGTH),
        np.empty(_VECTOR_LENGTH),
        np.empty(len(modes)),
    )
    for index in range(_VECTOR_LENGTH):
        weighted_residual[index], imputed_shape[index] = (
            fit_weights[index] * (shape[index] - expected[index]),
            expected[index],
        )
    for i in range(len(modes)):
        total = _compute_dot(weighted_residual, modes[i])
        for k in range(i):
            total -= cholesky[i, k] * coefficients[k]
        coefficients[i] = total / cholesky[i, i]
    for i in range(len(modes) - 1, -1, -1):
        for k in range(i + 1, len(modes)):
            coefficients[i] -= cholesky[k, i] * coefficients[k]
        coefficients[i] /= cholesky[i, i]
        for index in range(_VECTOR_LENGTH):
            imputed_shape[index] += coefficients[i] * modes[i, index]
    for index in range(_VECTOR_LENGTH):
        shape[index] = imputed_shape[index] + point_weights[index % POINT_COUNT] * (
            shape[index] - imputed_shape[index]
        )


@jit_inline
def _apply_piecewise_step(
    view: np.ndarray,
    state: np.ndarray,
    centers: np.ndarray,
    synthesis: np.ndarray,
    analysis: np.ndarray,
) -> float:
    """Apply Okada's equations 6.7 to 6.10, undamped; return the step size. Overwrites `view`."""
    model_weights, total = np.empty(len(centers)), 1e-12
    for k in range(len(centers)):
        squared_distance = (state[PAN] - centers[k, 0]) ** 2 + (state[TILT] - centers[k, 1]) ** 2
        model_weights[k] = max(
            math.exp(-squared_distance / (2 * centers[k, 2] ** 2)) - _NEGLIGIBLE_WEIGHT, 0.0
        )
        total += model_weights[k]
    for k in range(len(centers)):
        model_weights[k] /= total
        if model_weights[k] > 0:
            pan, tilt, maps = (
                state[PAN] - centers[k, 0],
                state[TILT] - centers[k, 1],
                synthesis[k],
            )
            a, b, c, d = math.sin(pan), math.sin(tilt), math.cos(pan), math.cos(tilt)
            for index in range(_VECTOR_LENGTH):
                view[index] -= model_weights[k] * (
                    a * maps[0, index] + b * maps[1, index] + c * maps[2, index]
                    + d * maps[3, index] + maps[4, index]
                )  # fmt: skip
    max_step = 0.0
    for axis in range(3):
        step = 0.0
        for k in range(len(centers)):
            if model_weights[k] > 0:
                step += model_weights[k] * _compute_dot(view, analysis[k, axis])
        state[axis] += min(max(step, -_MAX_STEP_RAD), _MAX_STEP_RAD)
        max_step = max(max_step, abs(step))
    # Clamp to the range of the local models, whose extremes are the first and last centres.
    for axis in range(2):
        state[axis] = min(max(state[axis], centers[0, axis]), centers[-1, axis])
    return max_step


@jit_compile
def update_pose(
    points: np.ndarray,
    has_depth: bool,
    visible: np.ndarray,
    point_weights: np.ndarray,
    weight_increment: float,
    relaxation_rate: float,
    learning_rate: float,
    state: np.ndarray,
    shape_history: np.ndarray,
    rotation: np.ndarray,
    centers: np.ndarray,
    synthesis: np.ndarray,
    analysis: np.ndarray,
    modes: np.ndarray,
    priors: np.ndarray,
    placement: np.ndarray,
    radius_mm: float,
) -> tuple[float, float, float, float]:
    """Update a track's `point_weights`, `state`, `shape_history` and `rotation` from `points`.

    Returns the face's centre x and y in pixels, its pixels per millimetre, and the RMS distance in
    millimetres between its shape and the shape expected from `shape_history`.
    """
    point_count = POINT_COUNT
    shape, view, expected = (
        np.empty(_VECTOR_LENGTH),
        np.empty(_VECTOR_LENGTH),
        shape_history[LAST_SHAPE],
    )
    cholesky, origin, centroid = np.empty((len(modes), len(modes))), np.zeros(3), np.empty(3)
    weight_sum, fit_weights = 0.0, np.empty(_VECTOR_LENGTH)
    for point in range(point_count):
        point_weights[point] = (
            min(point_weights[point] + weight_increment, 1.0) if visible[point] else 0.0
        )
        weight_sum += point_weights[point]
        for axis in range(3):
            origin[axis] += point_weights[point] * points[axis, point]
            # Even a small weight dominates the priors, so the 6th power delays a reappearing
            # point's influence.
            fit_weights[axis * point_count + point] = visible[point] * (
                point_weights[point] ** 6 + 1e-4
            )
    for axis in range(3):
        origin[axis] /= weight_sum
    if weight_sum < point_count:
        _compute_cholesky(modes, priors, fit_weights, cholesky)
    for index in range(_VECTOR_LENGTH):
        expected[index] += relaxation_rate * (shape_history[PERSON_SHAPE, index] - expected[index])

    scale = state[PX_PER_MM]
    for _ in range(_MAX_STEPS):
        _set_rotation(state, rotation)
        for point in range(point_count):
            x, y = (points[0, point] - origin[0]) / scale, (points[1, point] - origin[1]) / scale
            z = (points[2, point] - origin[2]) / scale
            if not has_depth:
                z = 0.0
                for axis in range(3):
                    z += rotation[2, axis] * expected[axis * point_count + point]
            for axis in range(3):
                rotated_value = (
                    rotation[0, axis] * x + rotation[1, axis] * y + rotation[2, axis] * z
                )
                shape[axis * point_count + point] = rotated_value
        if weight_sum < point_count:
            _impute_occluded_points(shape, expected, point_weights, fit_weights, modes, cholesky)

        # Centre and scale come from the imputed shape, so that an occlusion does not change them.
        for axis in range(3):
            centroid[axis] = 0.0
            for index in range(axis * point_count, (axis + 1) * point_count):
                centroid[axis] += shape[index] / point_count
            for index in range(axis * point_count, (axis + 1) * point_count):
                shape[index] -= centroid[axis]
        for axis in range(3):
            origin[axis] += scale * _compute_dot(rotation[axis], centroid)
        scale_ratio = math.sqrt(_compute_dot(shape, shape) / point_count) / radius_mm
        scale *= scale_ratio
        for index in range(_VECTOR_LENGTH):
            shape[index] /= scale_ratio

        cos, sin = math.cos(state[IN_PLANE]), math.sin(state[IN_PLANE])
        for point in range(point_count):
            u, v, w = shape[point], shape[point_count + point], shape[2 * point_count + point]
            x = rotation[0, 0] * u + rotation[0, 1] * v + rotation[0, 2] * w
            y = rotation[1, 0] * u + rotation[1, 1] * v + rotation[1, 2] * w
            view[point], view[point_count + point] = cos * x + sin * y, cos * y - sin * x
            view[2 * point_count + point] = (
                rotation[2, 0] * u + rotation[2, 1] * v + rotation[2, 2] * w
            )
        if (
            _apply_piecewise_step(view, state, centers, synthesis, analysis) + abs(scale_ratio - 1)
            < _CONVERGENCE_TOLERANCE
        ):
            break

    state[PX_PER_MM] = scale
    _set_rotation(state, rotation)
    mean_squared_error = 0.0
    for index in range(_VECTOR_LENGTH):
        mean_squared_error += (shape[index] - expected[index]) ** 2 / point_count
        expected[index] = shape[index]
        shape_history[PERSON_SHAPE, index] += learning_rate * (
            shape[index] - shape_history[PERSON_SHAPE, index]
        )
    for axis in range(3):
        centroid[axis] = _compute_dot(shape, placement[axis])
    x, y = (
        origin[0] + scale * _compute_dot(rotation[0], centroid),
        origin[1] + scale * _compute_dot(rotation[1], centroid),
    )
    return x, y, scale * _compute_dot(shape, placement[3]), math.sqrt(mean_squared_error)
