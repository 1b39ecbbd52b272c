"""A trained DL-IN model: a coarse-to-fine cascade of layers that each refine the estimate."""

from dataclasses import dataclass, fields
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from streamface.illumination.layer import Layer
from streamface.illumination.patches import (
    FEATURE_WIDTH_PX,
    IlluminationFeatures,
    PatchGrid,
    apply_gaussian_blur,
    compute_illumination_features,
    resize_image,
)
from streamface.models.files import WEIGHTS_DIRECTORY, load_model, save_model

MODEL_PATH = WEIGHTS_DIRECTORY / "illumination.npz"
_KIND, _VERSION = "illumination", 1
_ARRAY_NAMES = [field.name for field in fields(Layer) if field.name != "grid"]
# These arrays dominate the file size, and int8 quantisation does not change the results.
_QUANTIZED_ARRAY_NAMES = {"lit_atoms", "normal_atoms", "shortcuts", "log_prior"}
# Least squares over-smooths, so the input's finest band is added back with this gain.
_DETAIL_GAIN = 0.05
# The fraction of the mean face's high frequencies that is kept. They carry no identity, and raise
# the similarity between different people.
_MEAN_DETAIL_FRACTION = 0.4


@dataclass
class Dictionaries:
    layers: list[Layer]

    def relight(self, face: np.ndarray, exact: bool = False) -> np.ndarray:
        """Return a tight grey crop under standard illumination: 84x96, about zero mean, unit
        variance.

        With `exact`, each patch's lasso is solved, which is hundreds of times slower.
        """
        features = compute_illumination_features(face)
        deviation = np.zeros_like(self.layers[0].mean_face)
        for layer in self.layers:
            deviation = refine_estimate(layer, features, deviation, exact)
        mean_face = self.layers[-1].mean_face
        mean_face = mean_face + (1 - _MEAN_DETAIL_FRACTION) * (
            apply_gaussian_blur(mean_face, 1.3) - mean_face
        )
        return resize_image(deviation + mean_face, FEATURE_WIDTH_PX) + _DETAIL_GAIN * features.fine

    def save(self, path: str | Path) -> None:
        arrays = {}
        for (index, layer), name in product(enumerate(self.layers), _ARRAY_NAMES):
            key, array = f"{name}_{index}", getattr(layer, name).astype(np.float32)
            if name in _QUANTIZED_ARRAY_NAMES:
                quantization_step = arrays[f"{key}_step"] = (
                    np.abs(array).max(-1, keepdims=True) / 127 + 1e-12
                )
                array = np.rint(array / quantization_step).astype(np.int8)
            arrays[key] = array
        grids = [(layer.grid.width_px, layer.grid.stride_px) for layer in self.layers]
        save_model(path, _KIND, _VERSION, {"grids": grids, **arrays})


def refine_estimate(
    layer: Layer, features: IlluminationFeatures, deviation: np.ndarray, exact: bool = False
) -> np.ndarray:
    """Refine `deviation`, a coarser estimate of the normalised face minus the mean face."""
    deviation = resize_image(deviation, layer.grid.width_px)
    return deviation + layer.compute_correction(
        layer.grid.compute_inputs(features, deviation, layer.mean_face), exact
    )


@cache
def load_dictionaries(path: Path | None = None) -> Dictionaries:
    """Load the model at `path`, or the shipped model if `path` is None."""
    arrays = load_model(path or MODEL_PATH, _KIND, _VERSION)

    def dequantize_array(key: str) -> np.ndarray:
        return np.ascontiguousarray(arrays[key] * arrays.get(f"{key}_step", 1), np.float32)

    return Dictionaries(
        [
            Layer(PatchGrid(*grid), *(dequantize_array(f"{name}_{index}") for name in _ARRAY_NAMES))
            for index, grid in enumerate(arrays["grids"].tolist())
        ]
    )
