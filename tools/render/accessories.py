"""Random glasses and long hair, as untextured grids in the frame of `Mesh`."""

from functools import cache
from typing import NamedTuple

import numpy as np

from streamface.imaging.landmarks import LEFT_EYE, RIGHT_EYE


class Surface(NamedTuple):
    grid: np.ndarray
    """(rows, columns, 3) vertices."""
    albedo: float


@cache
def triangulate_grid(row_count: int, column_count: int) -> np.ndarray:
    corners = np.arange(row_count * column_count).reshape(row_count, -1)[:-1, :-1].reshape(-1, 1)
    offsets = [0, 1, column_count, 1, column_count + 1, column_count]
    return (corners + offsets).reshape(-1, 3).astype(np.int32)


def _sweep_tube(path: np.ndarray, radius_mm: float) -> np.ndarray:
    """Sweep a skew quadrilateral, which has a width from every direction, along `path`."""
    section = np.array([[1, 1, 1], [1, -1, -1], [-1, -1, 1], [-1, 1, -1], [1, 1, 1]])
    return path[:, None] + radius_mm * section


def generate_glasses(landmarks: np.ndarray, rng: np.random.Generator) -> list[Surface]:
    """A quarter of them are sunglasses with opaque lenses."""
    is_opaque = rng.random() < 0.25
    half_width, half_height = rng.uniform(23, 28), rng.uniform(13, 22) + 3 * is_opaque
    radius, albedo = rng.uniform(0.4, 2.2), rng.choice([0.01, 0.03, 0.1, 0.6])
    angles = np.linspace(0, 2 * np.pi, 21)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = np.sign(circle) * np.abs(circle) ** rng.uniform(0.45, 1) * [half_width, half_height]
    eye_y = (landmarks[LEFT_EYE, 1].mean() + landmarks[RIGHT_EYE, 1].mean()) / 2
    center = np.array([half_width + 8, eye_y + rng.uniform(0, 8), landmarks[27, 2] - 6])
    rim = center + np.column_stack([outline, 0.15 * outline[:, 0] + 0.1 * outline[:, 1]])
    ear_x = (landmarks[16, 0] - landmarks[0, 0]) / 2 + 6
    temple = np.array([rim[19], [ear_x - 4, rim[19, 1], rim[19, 2] + 8], [ear_x + 3, eye_y, 100]])
    bridge = np.array([rim[11], [0, rim[11, 1] - 2, rim[11, 2] - 2]])
    surfaces = [Surface(_sweep_tube(path, radius), albedo) for path in (rim, temple, bridge)]
    if is_opaque:
        lens = np.array([rim, np.broadcast_to(center - [0, 0, 3], rim.shape)])
        surfaces.append(Surface(lens, rng.uniform(0.003, 0.05)))
    return surfaces + [Surface(grid * [-1, 1, 1], albedo) for grid, albedo in surfaces]


def generate_long_hair(
    landmarks: np.ndarray, crown_y: float, albedo: float, rng: np.random.Generator
) -> Surface:
    """A shell over the skull that hangs to the jaw or the shoulders, and is open at the face."""
    equator_y = landmarks[27, 1] - 15
    latitude = np.linspace(0.02, np.pi / 2, 10)
    lower_rows_y = np.linspace(equator_y, rng.uniform(20, 190), 8)[1:]
    y = np.r_[equator_y + (crown_y - equator_y) * np.cos(latitude), lower_rows_y]
    radius = np.r_[np.sin(latitude) ** 0.7, np.linspace(1, rng.uniform(0.8, 1.15), 7)]
    fringe_y = landmarks[27, 1] - rng.uniform(15, 75)
    face_opening = np.interp(y, [fringe_y - 12, fringe_y + 10, fringe_y + 70], [0, 0.6, 1])[:, None]
    start, end = (
        face_opening * rng.uniform(0.75, 1.45),
        2 * np.pi - face_opening * rng.uniform(0.75, 1.45),
    )
    angles = start + (end - start) * np.linspace(0, 1, 40)
    waves = 1 + 0.02 * rng.standard_normal(40) + 0.012 * rng.standard_normal(angles.shape)
    half_width = (landmarks[16, 0] - landmarks[0, 0]) / 2 + rng.uniform(14, 28)
    x = half_width * radius[:, None] * waves * np.sin(angles)
    z = 88 - 122 * radius[:, None] * waves * np.cos(angles)
    return Surface(np.dstack([x, y[:, None] + rng.normal(0, 3, 40) * face_opening, z]), albedo)
