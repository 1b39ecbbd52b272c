import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamface.face_shape import load_face_shape
from streamface.jit.decorators import jit_compile
from streamface.tracking.motion import (
    PADDED_POINT_COUNT,
    RIGID_PARAMETER_COUNT,
    fit_motion,
    solve_in_place,
)

FACE_SHAPE = load_face_shape()
POINTS, MODES = 0.6 * FACE_SHAPE.mean_mm + [64, 64, 0], 0.6 * FACE_SHAPE.expression_mm

fit_motion_compiled, solve_in_place_compiled = map(jit_compile, (fit_motion, solve_in_place))


def to_padded_columns(rows):
    columns = np.zeros((*rows.shape[:-2], rows.shape[-1], PADDED_POINT_COUNT), np.float32)
    columns[..., :68] = rows.mT
    return columns


def fit_points(target_xy):
    """Move POINTS towards `target_xy`. Returns the points and their inlier weights."""
    points, modes = to_padded_columns(POINTS), to_padded_columns(MODES)
    motion = np.zeros(RIGID_PARAMETER_COUNT + len(MODES), np.float32)
    confidence, inlier_weights = to_padded_columns(np.ones((68, 2)))
    precision = np.tile([50.0, 0, 50], (68, 1))
    for _ in range(3):
        measurements = to_padded_columns(np.c_[target_xy - points[:2, :68].T, precision])
        fit_motion_compiled(
            points, modes, len(motion), measurements, confidence, motion, inlier_weights
        )
    return points[:, :68].T, inlier_weights


def apply_random_similarity(rng):
    rotation, centroid = Rotation.from_rotvec(rng.normal(0, 0.03, 3)), POINTS.mean(0)
    transformed_points = rotation.apply(POINTS - centroid) * rng.uniform(0.98, 1.02) + centroid
    return transformed_points + np.append(rng.normal(0, 1, 2), 0)


@pytest.mark.parametrize("seed", range(8))
def test_fit_motion_recovers_3d_rotation_with_20_percent_outliers(seed):
    rng = np.random.default_rng(seed)
    expected = apply_random_similarity(rng)
    observed_xy = expected[:, :2] + rng.normal(0, 0.03, (68, 2))
    outliers = rng.choice(68, 13, replace=False)
    observed_xy[outliers] += rng.choice([-1, 1], (13, 2)) * rng.uniform(2, 4, (13, 2))
    actual, inlier_weights = fit_points(observed_xy)
    assert np.linalg.norm(actual - expected, axis=1).mean() < 0.2
    assert inlier_weights[outliers].max() < 0.1


def test_fit_motion_recovers_expression_without_rigid_motion():
    expected = POINTS + 0.6 * MODES[0]
    actual, _ = fit_points(expected[:, :2])
    assert np.linalg.norm(expected - POINTS, axis=1).max() > 1.5
    assert np.linalg.norm(actual - expected, axis=1).max() < 0.15


@pytest.mark.parametrize("row_count", [1, 4, 6, 15, 16, 17, 22])
def test_solve_in_place_matches_numpy(row_count):
    rng = np.random.default_rng(row_count)
    system, factor = rng.normal(size=(row_count, 32)), rng.normal(size=(row_count, 40))
    system[:, :row_count] = factor @ factor.T
    expected = np.linalg.solve(system[:, :row_count], system[:, row_count:])
    system = system.astype(np.float32)
    solve_in_place_compiled(system, row_count)
    assert system[:, row_count:] == pytest.approx(expected, abs=1e-5)
