"""Procrustes alignment. Points are complex, x + iy, so scaling and rotation are one product."""

import numpy as np


def to_complex_shape(points: np.ndarray) -> np.ndarray:
    """Convert (..., points, 2) coordinates to complex points."""
    return points[..., 0] + 1j * points[..., 1]


def to_points(shape: np.ndarray) -> np.ndarray:
    return np.stack([shape.real, shape.imag], axis=-1)


def to_vector(shape: np.ndarray) -> np.ndarray:
    return np.concatenate([shape.real, shape.imag], axis=-1).astype(np.float32)


def from_vector(vector: np.ndarray) -> np.ndarray:
    point_count = vector.shape[-1] // 2
    return vector[..., :point_count] + 1j * vector[..., point_count:]


def fit_similarity(shapes: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit `shape ≈ scaled_rotation * reference + centre` by least squares; return both unknowns.

    `reference` must be centred. `scaled_rotation` is complex.
    """
    scaled_rotation = np.vecdot(reference, shapes) / np.vecdot(reference, reference)
    return scaled_rotation[..., None], shapes.mean(axis=-1, keepdims=True)


def align_shapes(shapes: np.ndarray, reference: np.ndarray) -> np.ndarray:
    scaled_rotation, centre = fit_similarity(shapes, reference)
    return (shapes - centre) / scaled_rotation


def compute_mean_shape(shapes: np.ndarray) -> np.ndarray:
    """Return the Procrustes mean: centred, at the shapes' mean rotation and an RMS radius of 1."""
    centred_shapes = shapes - shapes.mean(axis=1, keepdims=True)
    mean = (centred_shapes / centred_shapes.std(axis=1, keepdims=True)).mean(axis=0)
    for _ in range(5):
        mean = align_shapes(shapes, mean).mean(axis=0)
        mean /= mean.std()
    return mean
