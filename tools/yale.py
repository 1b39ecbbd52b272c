"""Extended Yale B: tight crops of frontal faces under 64 lights, for DL-IN."""

import csv
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from streamface.illumination.training import LightingPair
from tools.shared import DATA


@dataclass(frozen=True)
class YaleDataset:
    """Arrays with one row per photo."""

    photos: np.ndarray
    people: np.ndarray
    subsets: np.ndarray
    """The illumination subset, from 1 (frontal) to 5 (from the side or behind)."""
    lights: np.ndarray
    """Light indices, ordered by angle from the camera axis: 0 is the standard, frontal light."""
    reference_indices: np.ndarray
    """The row index of the same person's photo under the standard light."""

    def get_pairs(self, mask: np.ndarray) -> list[LightingPair]:
        """Return the training pairs in `mask`. Subsets 4 and 5, DL-IN's use case, are repeated 3
        times.
        """
        indices = np.flatnonzero(mask)
        indices = indices.repeat(np.where(self.subsets[indices] >= 4, 3, 1))
        return [
            (self.photos[index], self.photos[self.reference_indices[index]]) for index in indices
        ]


@cache
def load_yale() -> YaleDataset:
    directory = DATA / "yaleb_cropped"
    with (directory / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    photos = np.array(
        [cv2.imread(str(directory / row["file"]), cv2.IMREAD_GRAYSCALE) for row in rows]
    )
    people, subsets = (np.array([int(row[key]) for row in rows]) for key in ("subject", "subset"))
    angles = [
        [float(row[f"{key}_deg"]) for key in ("off_axis", "azimuth", "elevation")] for row in rows
    ]
    lights = np.unique(angles, axis=0, return_inverse=True)[1].ravel()
    standard_rows = {people[row]: row for row in np.flatnonzero(lights == 0)}
    return YaleDataset(
        photos, people, subsets, lights, np.array([standard_rows[person] for person in people])
    )
