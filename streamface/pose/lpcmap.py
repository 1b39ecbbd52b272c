"""LPCMAP (Okada 3.3): linear maps between head angles, shape and texture, near one pose.

Every method accepts one view, or a batch along leading axes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from streamface.errors import UsageError
from streamface.models.files import load_model, save_model
from streamface.pose.samples import Samples
from streamface.sparse.pca import fit_pca

Transform = Literal["A", "B", "C"]
Missing = Literal["deletion", "mean", "regression", "synthesis"]
NO_VIEWS_MESSAGE = (
    "`samples` has no usable views: add views, or set `missing` to an imputation method"
)


def compute_pose_parameters(offsets_deg: np.ndarray, transform: Transform) -> np.ndarray:
    """Expand angles (Okada 4.1.2). A: radians. B: sines, cosines. C: B and cross-axis products."""
    angles = np.radians(offsets_deg)
    if transform == "A":
        return angles
    terms = [np.sin(angles), np.cos(angles)]
    if transform == "C":
        pairs = list(combinations(range(angles.shape[-1]), 2))
        terms += [a[..., [i]] * b[..., [j]] for i, j in pairs for a in terms for b in terms]
    return np.concatenate(terms, axis=-1)


def fit_affine(inputs: np.ndarray, outputs: np.ndarray, ridge: float) -> np.ndarray:
    """Ridge regression. The last row of the result is the intercept, which is not penalised."""
    mean = inputs.mean(axis=0)
    centred_inputs = inputs - mean
    gram = centred_inputs.T @ centred_inputs + ridge * np.eye(len(mean))
    slopes = np.linalg.pinv(gram, rtol=1e-12, hermitian=True) @ (centred_inputs.T @ outputs)
    return np.vstack([slopes, outputs.mean(axis=0) - mean @ slopes])


def _apply_affine(affine: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    return inputs @ affine[:-1] + affine[-1]


@dataclass(frozen=True)
class LPCMAP:
    transform: Transform
    center: np.ndarray
    """(axes,) the mean of the training angles."""
    spread_deg: float
    """The RMS distance of the training angles from `center` (equation 6.5)."""
    seen: np.ndarray
    """(points,) False for a landmark that is occluded in every training view."""
    mean_shape: np.ndarray
    """(points, dimensions)"""
    shape_basis: np.ndarray
    """Y: (components, points x dimensions)"""
    shape_to_pose: np.ndarray
    """F: (components, axes). Only the sines are read, as in equation 3.29."""
    pose_to_shape: np.ndarray
    """G: (pose parameters + 1, components)"""
    shape_to_texture: np.ndarray
    """H and B in one: (components + 1, points, jet size)"""
    imputation: np.ndarray
    """Square matrix from a centred shape's visible to its occluded values; empty for mean
    imputation.
    """

    @classmethod
    def fit(
        cls,
        samples: Samples,
        transform: Transform = "B",
        shape_components: int = 8,
        texture_components: int = 21,
        missing: Missing = "mean",
        ridge: float = 1e-4,
    ) -> LPCMAP:
        """Fit the model to views within about 15° of one pose.

        `missing` handles occluded landmarks: delete their views, or impute them from their mean, by
        regression on the always-visible landmarks (Okada 6.4), or by synthesis from the view's
        angles. `ridge` regularises the maps when the views are few or similar.
        """
        if transform not in get_args(Transform) or missing not in get_args(Missing):
            raise UsageError(
                f"choose `transform` from {get_args(Transform)} and `missing` from "
                f"{get_args(Missing)}, not {transform!r} and {missing!r}"
            )
        if missing == "deletion":
            samples = samples[np.all(samples.visible, axis=1)]
        if not len(samples):
            raise UsageError(NO_VIEWS_MESSAGE)
        center = samples.angles.mean(axis=0)
        offsets = samples.angles - center
        parameters = compute_pose_parameters(offsets, transform)
        shapes, imputation = _impute_shapes(samples, parameters, missing, ridge)
        subspace = fit_pca(shapes, shape_components)
        weights = subspace.project(shapes)
        shape_ridge = ridge * float(subspace.variances.sum())
        return cls(
            transform,
            center,
            float(np.sqrt(np.square(offsets).sum() / max(len(samples) - 1, 1))),
            np.any(samples.visible, axis=0),
            subspace.mean.reshape(samples.shapes.shape[1:]),
            subspace.basis,
            fit_affine(weights, parameters[:, : len(center)], shape_ridge)[:-1],
            fit_affine(parameters, weights, ridge),
            _fit_texture(samples, weights, texture_components, shape_ridge),
            imputation,
        )

    def analyze(self, shape: np.ndarray, visible: np.ndarray | None = None) -> np.ndarray:
        """Estimate the angles of `shape` (equation 3.40)."""
        is_valid = self.seen if visible is None else self.seen & visible
        deviation = np.where(is_valid[..., None], shape - self.mean_shape, 0)
        if self.imputation.size:
            imputed_values = deviation.reshape(*deviation.shape[:-2], -1) @ self.imputation
            deviation = np.where(
                is_valid[..., None], deviation, imputed_values.reshape(deviation.shape)
            )
        angle_change = self.compute_angle_change(deviation)
        radians = angle_change if self.transform == "A" else np.arcsin(np.clip(angle_change, -1, 1))
        return self.center + np.degrees(radians)

    def compute_angle_change(self, shape_change: np.ndarray) -> np.ndarray:
        """Return the linear part of the analysis: the rotation in radians for `shape_change`."""
        vector = shape_change.reshape(*shape_change.shape[:-2], -1)
        return vector @ (self.shape_basis.T @ self.shape_to_pose)

    def synthesize_shape(self, angles: np.ndarray) -> np.ndarray:
        """Return the (points, dimensions) shape at `angles` (equation 3.42)."""
        vector = self._compute_shape_weights(angles) @ self.shape_basis
        return self.mean_shape + vector.reshape(*vector.shape[:-1], *self.mean_shape.shape)

    def synthesize_texture(self, angles: np.ndarray) -> np.ndarray:
        """Return (points, jet size) jets at `angles` (eq. 3.43); zero where `seen` is False."""
        maps = self.shape_to_texture
        return np.tensordot(self._compute_shape_weights(angles), maps[:-1], 1) + maps[-1]

    def model_view(
        self, shape: np.ndarray, visible: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return this model's synthesised shape and jets at the estimated pose of `shape`."""
        angles = self.analyze(shape, visible)
        return self.synthesize_shape(angles), self.synthesize_texture(angles)

    def _compute_shape_weights(self, angles: np.ndarray) -> np.ndarray:
        return _apply_affine(
            self.pose_to_shape, compute_pose_parameters(angles - self.center, self.transform)
        )

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        return {
            prefix + field.name: np.asarray(getattr(self, field.name)) for field in fields(self)
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> LPCMAP:
        values: list[Any] = [arrays[prefix + field.name] for field in fields(cls)]
        return cls(*(value if value.ndim else value.item() for value in values))

    def save(self, path: str | Path) -> None:
        save_model(path, "lpcmap", 1, self.to_arrays())

    @classmethod
    def load(cls, path: str | Path) -> LPCMAP:
        return cls.from_arrays(load_model(path, "lpcmap", 1))


def _impute_shapes(
    samples: Samples, parameters: np.ndarray, missing: Missing, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return flattened, imputed shapes, and the matrix that applies a regression imputation."""
    shapes = samples.shapes.reshape(len(samples), -1)
    is_valid = np.repeat(samples.visible, samples.shapes.shape[2], axis=1)
    shapes = np.where(is_valid, shapes, shapes.sum(axis=0) / np.maximum(is_valid.sum(axis=0), 1))
    is_always_visible = np.all(is_valid, axis=0)
    if missing == "regression":
        inputs = shapes[:, is_always_visible]
        ridge *= inputs.var(axis=0).sum()
        imputation = np.zeros((len(is_always_visible), len(is_always_visible)))
    elif missing == "synthesis":
        inputs, imputation = parameters, np.empty((0, 0))
    else:
        return shapes, np.empty((0, 0))
    for column in np.flatnonzero(is_valid.any(axis=0) & ~is_always_visible):
        row_mask = is_valid[:, column]
        affine = fit_affine(inputs[row_mask], shapes[row_mask, column, None], ridge)[:, 0]
        shapes[~row_mask, column] = _apply_affine(affine, inputs[~row_mask])
        if imputation.size:
            imputation[is_always_visible, column] = affine[:-1]
    return shapes, imputation


def _fit_texture(
    samples: Samples, shape_weights: np.ndarray, component_count: int, ridge: float
) -> np.ndarray:
    """Fit a texture subspace per landmark, to the views in which it is visible (Okada 6.4.3.3)."""
    dtype = complex if np.iscomplexobj(samples.jets) else float
    jets = samples.jets.astype(dtype).view(float)
    maps = np.zeros((shape_weights.shape[1] + 1, *jets.shape[1:]))
    for point in np.flatnonzero(samples.visible.any(axis=0) & bool(jets.size)):
        row_mask = samples.visible[:, point]
        subspace = fit_pca(jets[row_mask, point], component_count)
        weights_to_texture = fit_affine(
            shape_weights[row_mask], subspace.project(jets[row_mask, point]), ridge
        )
        maps[:, point] = weights_to_texture @ subspace.basis
        maps[-1, point] += subspace.mean
    return maps.view(dtype).astype(np.complex64 if dtype is complex else np.float32)
