"""The shipped single-PWLM, trained on many people, in the array layout of `pose.kernel`."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from streamface.models.files import WEIGHTS_DIRECTORY, load_model

MODEL_PATH = WEIGHTS_DIRECTORY / "pose.npz"
KIND, VERSION = "generic-pwlm", 1


@dataclass(frozen=True)
class GenericModel:
    """Shapes are vectors of 68 x, 68 y and 68 depths, centred and scaled to the mean face."""

    mean_mm: np.ndarray
    centers: np.ndarray
    """(models, 3) radians: pan, tilt, and the Gaussian's standard deviation."""
    synthesis: np.ndarray
    """(models, 5, 204): maps the sines and cosines of pan and tilt, and a constant, to a shape."""
    analysis: np.ndarray
    """(models, 3, 204): maps a shape change to radians of pan, tilt and in-plane rotation."""
    flat_analysis: np.ndarray
    """The equivalent of `analysis` for shapes without depth."""
    modes: np.ndarray
    """(modes, 204): the rigid, expression and identity modes that impute occluded landmarks."""
    priors: np.ndarray
    """(modes,): each mode's ridge penalty."""
    placement: np.ndarray
    """(4, 204): maps a shape to its expression-invariant centre and relative scale."""


@cache
def load_generic_model() -> GenericModel:
    arrays = load_model(MODEL_PATH, KIND, VERSION)
    return GenericModel(**{name: np.ascontiguousarray(arrays[name], float) for name in arrays})
