"""Points on a rotating sphere, with a texture that varies smoothly with the pose."""

from itertools import product

import numpy as np

from streamface.pose.angles import Pose
from streamface.pose.pwlm import THESIS_CENTERS
from streamface.pose.samples import Samples

_GRID = np.linspace(-40, 40, 5)
POINTS = 64 * np.array([-Pose(yaw, pitch).matrix()[:, 2] for yaw, pitch in product(_GRID, _GRID)])
_TEXTURE = np.random.default_rng(0).normal(size=(3, 12)).view(complex)


def make_samples(angles, visibility_threshold=-1.0, points=POINTS):
    rotated_points = np.array([points @ Pose(*row).matrix().T for row in angles])
    return Samples(
        angles,
        rotated_points[..., :2],
        -rotated_points[..., 2] > 64 * visibility_threshold,
        rotated_points @ _TEXTURE,
    )


def sample_uniform_angles(max_angle_deg, sample_count=100, seed=1):
    return np.random.default_rng(seed).uniform(-max_angle_deg, max_angle_deg, (sample_count, 3))


def sample_around_centers():
    return (THESIS_CENTERS[:, None] + sample_uniform_angles(15, seed=2)).reshape(-1, 3)
