"""A trained Active Appearance Model: fitting, saving and loading."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamface.appearance.combined import CombinedModel
from streamface.appearance.initializer import ShapeInitializer
from streamface.appearance.shapes import (
    align_shapes,
    fit_similarity,
    from_vector,
    to_complex_shape,
    to_points,
    to_vector,
)
from streamface.appearance.textures import Patch, normalize_contrast, sample_textures
from streamface.models.files import load_model, save_model

KIND, VERSION = "aam", 1
STEPS_PER_LEVEL = 2


class Fit(NamedTuple):
    points: np.ndarray
    """(points, 2) pixels."""
    error: float
    """The fraction of the texture's energy that remains in the residual."""


@dataclass(frozen=True)
class AamLevel:
    """The model at one resolution."""

    spacing: np.ndarray
    weights: np.ndarray
    appearance: CombinedModel
    regression: np.ndarray
    """Maps a texture residual to the update of the aligned shape that minimises it."""


@dataclass(frozen=True)
class Aam:
    reference: np.ndarray
    start: ShapeInitializer
    coarse: AamLevel
    fine: AamLevel

    def fit(self, gray: np.ndarray, landmarks: np.ndarray) -> Fit:
        """Fit the model's points to the face in `gray` that has these (68, 2) `landmarks`."""
        initial_shape = self.start.predict_shape(to_complex_shape(landmarks))
        patch = Patch.crop_around(gray, initial_shape)
        shape, error = self.search_shape(patch.pixels, patch.to_patch(initial_shape))
        return Fit(to_points(patch.to_image(shape)), error)

    def search_shape(
        self, pixels: np.ndarray, initial_shape: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the shape fitted to a patch's `pixels`, and its squared texture residual."""
        shape = initial_shape[None]
        for level in (self.coarse, self.fine):
            image = normalize_contrast(pixels, level.spacing.item())
            for _ in range(STEPS_PER_LEVEL):
                scaled_rotation, _ = fit_similarity(shape, self.reference)
                shape_update = self._compute_residual(level, image, shape) @ level.regression
                shape = self._constrain_shape(
                    level, shape + scaled_rotation * from_vector(shape_update)
                )
        return shape[0], float(np.square(self._compute_residual(level, image, shape)).sum())

    def _compute_residual(
        self, level: AamLevel, image: np.ndarray, shape: np.ndarray
    ) -> np.ndarray:
        texture = sample_textures(image, shape, level.weights)
        return level.appearance.compute_residuals(
            to_vector(align_shapes(shape, self.reference)), texture
        )

    def _constrain_shape(self, level: AamLevel, shape: np.ndarray) -> np.ndarray:
        scaled_rotation, centre = fit_similarity(shape, self.reference)
        embedding = level.appearance.shape
        parameters = embedding.encode(to_vector((shape - centre) / scaled_rotation))
        return from_vector(embedding.decode(parameters)) * scaled_rotation + centre

    def save(self, path: str | Path) -> None:
        save_model(path, KIND, VERSION, dict(_flatten_fields(self, "aam")))

    @classmethod
    def load(cls, path: str | Path) -> Aam:
        return _unflatten_fields(cls, "aam", load_model(path, KIND, VERSION))


def _flatten_fields(value: Any, key: str) -> Iterator[tuple[str, np.ndarray]]:
    if not is_dataclass(value):
        yield key, value
        return
    for field in fields(value):
        yield from _flatten_fields(getattr(value, field.name), f"{key}.{field.name}")


def _unflatten_fields(value_type: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    if value_type is np.ndarray:
        return arrays[key]
    return value_type(
        *(
            _unflatten_fields(field.type, f"{key}.{field.name}", arrays)
            for field in fields(value_type)
        )
    )
