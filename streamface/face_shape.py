"""A linear model of the 68 landmarks in 3D, in the head's frame: x right, y down, z away."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from streamface.models.files import WEIGHTS_DIRECTORY, load_model

MODEL_PATH = WEIGHTS_DIRECTORY / "face_shape.npz"
KIND, VERSION = "face-shape", 1
VIEW_STEP_DEG = 5


@dataclass(frozen=True)
class FaceShape:
    mean_mm: np.ndarray
    """(68, 3), centred."""
    identity_mm: np.ndarray
    """(modes, 68, 3): variation between people. Weights have unit variance."""
    expression_mm: np.ndarray
    """(modes, 68, 3): deformation of one face. Weights have unit variance."""
    seen_from: np.ndarray
    """(elevations, azimuths, 68) bool: the points that are not self-occluded, per direction."""

    @cached_property
    def radius_mm(self) -> float:
        """The mean face's RMS distance from its centroid."""
        return math.sqrt((self.mean_mm**2).sum(1).mean())

    def facing(self, rotation: np.ndarray) -> np.ndarray:
        """Return a mask of the points that are not self-occluded at a head-to-camera `rotation`."""
        x, y, z = rotation[2].tolist()
        elevation_deg = math.degrees(math.atan2(y, math.hypot(x, z)))
        azimuth_deg = math.degrees(math.atan2(x, z))
        return self.seen_from[
            round((elevation_deg + 90) / VIEW_STEP_DEG), round((azimuth_deg + 180) / VIEW_STEP_DEG)
        ]


@cache
def load_face_shape() -> FaceShape:
    return FaceShape(**load_model(MODEL_PATH, KIND, VERSION))
