"""Piecewise linear models (Okada 6 and 8.4): local LPCMAPs blended with Gaussian weights.

Every method accepts one view, or a batch along leading axes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamface.errors import UsageError
from streamface.models.files import load_model, save_model
from streamface.pose.lpcmap import LPCMAP, NO_VIEWS_MESSAGE
from streamface.pose.samples import Samples

THESIS_CENTERS = np.vstack([np.zeros(3), 40 * np.eye(3), -40 * np.eye(3)])
# A local model fitted to one view has zero spread, but must still cover nearby poses.
MIN_SPREAD_DEG = 5.0
MAX_STEP_DEG = 15.0
CONVERGENCE_TOLERANCE_DEG = 0.01


def _compute_softmax(exponents: np.ndarray) -> np.ndarray:
    weights = np.exp(exponents - exponents.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class PWLM:
    """One person's model or, fitted to several people's views, Okada's single-PWLM."""

    local_models: Sequence[LPCMAP]
    width: float = 1.0
    """p: each Gaussian's width, in units of its local model's spread."""

    @classmethod
    def fit(
        cls,
        samples: Samples,
        centers: np.ndarray = THESIS_CENTERS,
        width: float = 1.0,
        **options: Any,
    ) -> PWLM:
        """Fit an LPCMAP per centre, to the views nearest to it. `options` go to `LPCMAP.fit`."""
        if np.shape(centers)[1:] != samples.angles.shape[1:]:
            raise UsageError(
                f"`centers` must be (count, {samples.angles.shape[1]}) like the samples' angles, "
                f"not {np.shape(centers)}"
            )
        if options.get("missing") == "deletion":
            samples = samples[np.all(samples.visible, axis=1)]
        if not len(samples):
            raise UsageError(NO_VIEWS_MESSAGE)
        nearest_indices = np.square(samples.angles[:, None] - centers).sum(axis=-1).argmin(axis=1)
        return cls(
            [
                LPCMAP.fit(samples[nearest_indices == index], **options)
                for index in np.unique(nearest_indices)
            ],
            width,
        )

    def compute_weights(self, angles: np.ndarray) -> np.ndarray:
        """Return each local model's weight at `angles` (equation 6.4)."""
        centers = np.array([model.center for model in self.local_models])
        spreads_deg = np.array([model.spread_deg for model in self.local_models])
        sigmas = self.width * np.maximum(spreads_deg, MIN_SPREAD_DEG)
        squared_distances = np.square(np.asarray(angles)[..., None, :] - centers).sum(axis=-1)
        return _compute_softmax(-squared_distances / (2 * sigmas**2) - np.log(sigmas) / 2)

    def synthesize_shape(self, angles: np.ndarray) -> np.ndarray:
        """Return the (points, dimensions) shape at `angles` (equation 6.3)."""
        return self._blend_views(
            [model.synthesize_shape(angles) for model in self.local_models], angles
        )

    def synthesize_texture(self, angles: np.ndarray) -> np.ndarray:
        """Return (points, jet size) jets at `angles`; zero for landmarks without training data."""
        views = [model.synthesize_texture(angles) for model in self.local_models]
        return self._blend_views(views, angles)

    def analyze_near(
        self, angles: np.ndarray, shape: np.ndarray, visible: np.ndarray | None = None
    ) -> np.ndarray:
        """Estimate angles in one step (equation 6.2), with the model weights at `angles`."""
        estimates = np.stack([model.analyze(shape, visible) for model in self.local_models], -1)
        return (estimates * self.compute_weights(angles)[..., None, :]).sum(axis=-1)

    def analyze(
        self,
        shape: np.ndarray,
        visible: np.ndarray | None = None,
        start: np.ndarray | None = None,
        max_steps: int = 30,
    ) -> np.ndarray:
        """Estimate the angles of `shape` iteratively (Okada 6.3), from `start` or the nearest
        centre.

        Occluded landmarks are imputed by synthesis at the current angles.
        """
        is_valid = self._get_valid_mask(visible)
        if start is None:
            mean_squared_errors = [
                _compute_squared_distance(shape, model.mean_shape, is_valid & model.seen)
                / np.maximum((is_valid & model.seen).sum(axis=-1), 1)
                for model in self.local_models
            ]
            start = np.array([model.center for model in self.local_models])[
                np.argmin(mean_squared_errors, 0)
            ]
        angles = np.array(start, float)
        for _ in range(max_steps):
            residual = np.where(is_valid[..., None], shape - self.synthesize_shape(angles), 0)
            angle_changes = np.stack(
                [model.compute_angle_change(residual) for model in self.local_models], -1
            )
            step = np.degrees(
                (angle_changes * self.compute_weights(angles)[..., None, :]).sum(axis=-1)
            )
            angles = angles + np.clip(step, -MAX_STEP_DEG, MAX_STEP_DEG)
            if np.abs(step).max() < CONVERGENCE_TOLERANCE_DEG:
                break
        return angles

    def model_view(
        self, shape: np.ndarray, visible: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return this model's synthesised shape and jets at the estimated pose of `shape`."""
        angles = self.analyze(shape, visible)
        return self.synthesize_shape(angles), self.synthesize_texture(angles)

    def _get_valid_mask(self, visible: np.ndarray | None) -> np.ndarray:
        is_trained = np.any([model.seen for model in self.local_models], axis=0)
        return is_trained if visible is None else is_trained & visible

    def _blend_views(self, views: list[np.ndarray], angles: np.ndarray) -> np.ndarray:
        """Return each landmark's weighted mean over the local models that were trained on it."""
        is_trained = np.array([model.seen for model in self.local_models])
        weights = (self.compute_weights(angles)[..., None] + 1e-200) * is_trained
        weights /= np.maximum(weights.sum(axis=-2, keepdims=True), 1e-300)
        return np.einsum("...kp,k...pd->...pd", weights, np.array(views))

    def to_arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        arrays = {
            f"{prefix}width": np.array(self.width),
            f"{prefix}count": np.array(len(self.local_models)),
        }
        for index, model in enumerate(self.local_models):
            arrays |= model.to_arrays(f"{prefix}{index}.")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> PWLM:
        model_count = int(arrays[f"{prefix}count"])
        models = [LPCMAP.from_arrays(arrays, f"{prefix}{index}.") for index in range(model_count)]
        return cls(models, float(arrays[f"{prefix}width"]))

    def save(self, path: str | Path) -> None:
        save_model(path, "pwlm", 1, self.to_arrays())

    @classmethod
    def load(cls, path: str | Path) -> PWLM:
        return cls.from_arrays(load_model(path, "pwlm", 1))


@dataclass(frozen=True)
class MultiplePWLM:
    """One PWLM per person, with estimates weighted by shape reconstruction error (Okada 8.4)."""

    people: Sequence[PWLM]
    shape_sigma: float = 7.0
    """In the shapes' units: small for people in the training set, large for others."""

    def analyze(self, shape: np.ndarray, visible: np.ndarray | None = None) -> np.ndarray:
        return self.combine_estimates(*self.analyze_per_person(shape, visible))

    def analyze_per_person(
        self, shape: np.ndarray, visible: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each person's angles and squared shape distance, stacked along the last axis."""
        angles = [person.analyze(shape, visible) for person in self.people]
        squared_distances = [
            _compute_squared_distance(
                shape, person.synthesize_shape(estimate), person._get_valid_mask(visible)
            )
            for person, estimate in zip(self.people, angles, strict=True)
        ]
        return np.stack(angles, -1), np.stack(squared_distances, -1)

    def combine_estimates(self, angles: np.ndarray, squared_distances: np.ndarray) -> np.ndarray:
        """Return the weighted mean of the per-person `angles` (equations 8.2 and 8.3)."""
        weights = _compute_softmax(-squared_distances / (2 * self.shape_sigma**2))
        return (angles * weights[..., None, :]).sum(axis=-1)

    def save(self, path: str | Path) -> None:
        arrays: dict[str, Any] = {"shape_sigma": self.shape_sigma, "count": len(self.people)}
        for index, person in enumerate(self.people):
            arrays |= person.to_arrays(f"{index}.")
        save_model(path, "multiple-pwlm", 1, arrays)

    @classmethod
    def load(cls, path: str | Path) -> MultiplePWLM:
        arrays = load_model(path, "multiple-pwlm", 1)
        people = [PWLM.from_arrays(arrays, f"{index}.") for index in range(int(arrays["count"]))]
        return cls(people, float(arrays["shape_sigma"]))


def _compute_squared_distance(
    first_shape: np.ndarray, second_shape: np.ndarray, is_valid: np.ndarray
) -> np.ndarray:
    return np.square(np.where(is_valid[..., None], first_shape - second_shape, 0)).sum(
        axis=(-2, -1)
    )
