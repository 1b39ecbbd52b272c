"""Trains an appearance model, and the regressions that update the shape during its search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamface.appearance.combined import CombinedModel, Settings
from streamface.appearance.initializer import fit_initializer, split_folds
from streamface.appearance.model import Aam, AamLevel
from streamface.appearance.shapes import (
    align_shapes,
    compute_mean_shape,
    fit_similarity,
    to_complex_shape,
    to_points,
    to_vector,
)
from streamface.appearance.textures import (
    Patch,
    compute_warp_weights,
    normalize_contrast,
    sample_textures,
)
from streamface.errors import StreamfaceError

MIN_EXAMPLE_COUNT = 3
# Per level: the texture's sample spacing in radii, and the scale of the training displacements
# relative to the initializer's errors.
LEVELS = ((0.11, 1.3), (0.075, 0.7))
DISPLACEMENT_COUNT = 2400
# The ridge penalty, in units of the residuals' mean energy; divided by the example count.
RIDGE = 700
SIMILARITY_NOISE_STD = 0.015


class Example(NamedTuple):
    """An annotated face, in the coordinates of its patch."""

    patch: Patch
    shape: np.ndarray
    landmarks: np.ndarray

    @classmethod
    def cut(cls, gray: np.ndarray, points: np.ndarray, landmarks: np.ndarray) -> Example:
        """Crop an example. The annotated `points` and 68 `landmarks` are in image pixels."""
        patch = Patch.crop_around(gray, to_complex_shape(points))
        return cls(
            patch,
            patch.to_patch(to_complex_shape(points)),
            patch.to_patch(to_complex_shape(landmarks)),
        )


def train_aam(examples: Sequence[Example], settings: Settings, rng: np.random.Generator) -> Aam:
    if len(examples) < MIN_EXAMPLE_COUNT:
        raise StreamfaceError(
            f"Only {len(examples)} annotated faces are usable, but training requires "
            f"{MIN_EXAMPLE_COUNT}. Add more: about 30 are recommended."
        )
    shapes = np.array([example.shape for example in examples])
    reference = compute_mean_shape(shapes)
    if np.linalg.eigvalsh(np.cov(to_points(reference).T))[0] < 0.05**2:
        raise StreamfaceError(
            "The annotated points are collinear. Add a point that is not on their line."
        )
    initializer, initial_shapes = fit_initializer(
        np.array([example.landmarks for example in examples]), shapes
    )
    initial_errors = (initial_shapes - shapes) / fit_similarity(shapes, reference)[0]
    coarse_level, fine_level = (
        _train_level(
            examples, reference, spacing, displacement_scale * initial_errors, settings, rng
        )
        for spacing, displacement_scale in LEVELS
    )
    return Aam(reference, initializer, coarse_level, fine_level)


def _train_level(
    examples: Sequence[Example],
    reference: np.ndarray,
    spacing: float,
    errors: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> AamLevel:
    """Displace each shape randomly, and regress the displacements on the residuals (eq. 3.12)."""
    weights = compute_warp_weights(reference, spacing)
    shape_vectors = to_vector(
        align_shapes(np.array([example.shape for example in examples]), reference)
    )
    textures = np.vstack(
        [
            sample_textures(normalize_contrast(patch.pixels, spacing), shape[None], weights)
            for patch, shape, _ in examples
        ]
    )
    offset_count = max(DISPLACEMENT_COUNT // len(examples), 4)
    residuals, shape_updates = [], []
    # Training residuals are biased low, so each example's come from a model that excludes it.
    for training_indices, held_out_indices in split_folds(len(examples), 3):
        appearance = CombinedModel.fit(
            shape_vectors[training_indices], textures[training_indices], settings
        )
        for index in held_out_indices:
            patch, true_shape, _ = examples[index]
            offsets = _sample_offsets(errors, reference, offset_count, rng)
            shapes = true_shape + fit_similarity(true_shape, reference)[0] * offsets
            displaced_textures = sample_textures(
                normalize_contrast(patch.pixels, spacing), shapes, weights
            )
            residuals.append(
                appearance.compute_residuals(
                    to_vector(align_shapes(shapes, reference)), displaced_textures
                )
            )
            shape_updates.append(
                to_vector((true_shape - shapes) / fit_similarity(shapes, reference)[0])
            )
    inputs = np.vstack(residuals)
    gram = inputs.T @ inputs
    gram[np.diag_indices_from(gram)] += RIDGE / len(examples) * gram.diagonal().mean() + 1e-6
    regression = np.linalg.solve(gram, inputs.T @ np.vstack(shape_updates))
    return AamLevel(
        np.array(spacing), weights, CombinedModel.fit(shape_vectors, textures, settings), regression
    )


def _sample_offsets(
    errors: np.ndarray, reference: np.ndarray, offset_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample offsets with the covariance of `errors`, plus a small random similarity transform."""
    sampled_errors = errors[rng.integers(len(errors), size=(offset_count, 4))]
    error_offsets = (sampled_errors * rng.standard_normal((offset_count, 4, 1))).sum(axis=1) / 2
    scale_rotation, translation = to_complex_shape(
        rng.normal(0, SIMILARITY_NOISE_STD, (2, offset_count, 1, 2))
    )
    return error_offsets + scale_rotation * reference + translation
