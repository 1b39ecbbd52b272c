"""SFace's calibration: how poor image quality shifts embeddings, and thresholds for each quality.

Blur, noise and darkness move all faces into one small subspace, where strangers resemble each
other. An embedding's norm in that subspace is its *degradation*. It needs no image, so it applies
to stored and pooled embeddings too.
"""

from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np

from streamface.models.files import WEIGHTS_DIRECTORY, load_model, save_model
from streamface.recognition.matcher import Thresholds, suppress_directions

CALIBRATION_PATH = WEIGHTS_DIRECTORY / "sface_calibration.npz"
_KIND, _VERSION = "sface calibration", 1
_ARRAY_NAMES = ("directions", "degradation_levels", "threshold_offsets")


@dataclass(frozen=True)
class Calibration:
    thresholds: Thresholds
    directions: np.ndarray
    """Orthonormal rows that span the degradation subspace."""
    degradation_levels: np.ndarray
    """Increasing degradations, which index both axes of `threshold_offsets`."""
    threshold_offsets: np.ndarray

    def remove_degradation(self, embedding: np.ndarray) -> np.ndarray:
        return suppress_directions(embedding, self.directions)

    def get_threshold_offset(self, embedding: np.ndarray, other_embedding: np.ndarray) -> float:
        """Interpolate `threshold_offsets` at the degradations of two unit vectors."""
        first, second = np.linalg.norm([embedding, other_embedding] @ self.directions.T, axis=1)
        column = [np.interp(second, self.degradation_levels, row) for row in self.threshold_offsets]
        return float(np.interp(first, self.degradation_levels, column))

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in _ARRAY_NAMES}
        save_model(path, _KIND, _VERSION, arrays | asdict(self.thresholds))


@cache
def load_calibration(path: Path = CALIBRATION_PATH) -> Calibration:
    arrays = load_model(path, _KIND, _VERSION)
    thresholds = Thresholds(*(float(arrays[field.name]) for field in fields(Thresholds)))
    return Calibration(thresholds, *(arrays[name] for name in _ARRAY_NAMES))
