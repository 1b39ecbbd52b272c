"""Substitutes for Okada's data: his sphere, and ICT-FaceKit heads instead of the ATR scans."""

from itertools import combinations, product

import numpy as np

from streamface.face_shape import load_face_shape
from streamface.gabor.jets import GaborBank
from streamface.imaging.image_buffer import ImageBuffer
from streamface.pose.angles import Pose
from streamface.pose.pwlm import THESIS_CENTERS
from streamface.pose.samples import Samples
from tools.render.heads import SyntheticHead
from tools.render.scene import PORTRAIT_MM, render_portrait

IMAGE_SIZE_PX = 128
# As in Okada's figure 4.9: eyebrows, eyes, nose, mouth and chin.
LANDMARK_INDICES = [17, 19, 21, 22, 24, 26, 36, 39, 42, 45, 27, 30, 31, 33, 35, 48, 51, 54, 57, 8]
# The thesis omits the grid size. This value reproduces its 5% occlusion at a threshold of 0.1.
_GRID_HALF_DEG = 41


def make_training_angles(step_count: int = 31) -> np.ndarray:
    """Return 13 trajectories of ±15° per axis through each of 7 centres (default: 7 x 403)."""
    directions = np.array([signs for signs in product((-1, 0, 1), repeat=3) if signs > (0, 0, 0)])
    offsets = (directions[:, None] * np.linspace(-15, 15, step_count)[:, None]).reshape(-1, 3)
    return (THESIS_CENTERS[:, None] + offsets).reshape(-1, 3)


def sample_probe_angles() -> np.ndarray:
    """Return 804 test poses (Okada's figure 7.2): 540 on lines to ±50°, 264 on crosses between."""
    axes, line_deg = np.eye(3), np.linspace(-50, 50, 90)[:, None]
    lines = [
        line_deg * axis + offset_deg * (1 - axis) for axis in axes for offset_deg in (-7.5, 7.5)
    ]
    cross_deg = np.linspace(-10, 10, 11)[:, None]
    crosses = [
        (first_deg + cross_deg) * first_axis + (second_deg + slope * cross_deg) * second_axis
        for first_axis, second_axis in combinations(axes, 2)
        for first_deg, second_deg, slope in product((-27.5, 27.5), (-27.5, 27.5), (-1, 1))
    ]
    return np.vstack(lines + crosses)


def compute_rotations(angles: np.ndarray) -> np.ndarray:
    return np.array([Pose(*row).matrix() for row in angles])


def make_sphere_samples(
    angles: np.ndarray, visibility_threshold: float = -1.0, round_to_pixels: bool = True
) -> Samples:
    """Project 25 points of a unit sphere, visible if their -z exceeds `visibility_threshold`."""
    grid = np.linspace(-_GRID_HALF_DEG, _GRID_HALF_DEG, 5)
    points = np.array([-Pose(yaw, pitch).matrix()[:, 2] for yaw, pitch in product(grid, grid)])
    rotated_points = points @ compute_rotations(angles).mT
    shapes = rotated_points[..., :2] * IMAGE_SIZE_PX / 2
    return Samples(
        angles,
        np.rint(shapes) if round_to_pixels else shapes,
        -rotated_points[..., 2] > visibility_threshold,
    )


def load_head_shapes(person_count: int, angles: np.ndarray) -> list[Samples]:
    """Return each head's ground-truth landmarks, centred and rounded, for a 128 px image."""
    rotations = compute_rotations(angles)
    visible = np.array(
        [load_face_shape().facing(rotation)[LANDMARK_INDICES] for rotation in rotations]
    )
    sample_sets = []
    for seed in range(person_count):
        points = SyntheticHead(seed).landmarks[LANDMARK_INDICES] * IMAGE_SIZE_PX / PORTRAIT_MM
        shapes = (points - points.mean(axis=0)) @ rotations[:, :2].mT
        sample_sets.append(Samples(angles, np.rint(shapes), visible))
    return sample_sets


def make_head_samples(seed: int, angles: np.ndarray) -> Samples:
    """Render one head at `angles`, and sample complex jets at its landmarks."""
    mesh, bank = SyntheticHead(seed).build_mesh(), GaborBank()
    views = [render_portrait(mesh, Pose(*row), IMAGE_SIZE_PX) for row in angles]
    shapes = np.array([view.landmarks[LANDMARK_INDICES] for view in views])
    jets = [
        bank.jets(ImageBuffer.from_array(view.image).gray, points)
        for view, points in zip(views, shapes, strict=True)
    ]
    visible = np.array([view.visible[LANDMARK_INDICES] for view in views])
    return Samples(angles, shapes - shapes.mean(axis=1, keepdims=True), visible, np.array(jets))
