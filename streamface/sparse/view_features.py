"""The view classifiers' features: a 24x24 face crop, and its gradient orientation histograms."""

import cv2
import numpy as np

from streamface.imaging.box_crop import Box, crop_box

CROP_PX = 24
CELL_COUNT = 8
DIRECTION_COUNT = 8
# Detectors' boxes match at the chin and cheeks, but include different amounts of forehead.
MAX_HEIGHT_PER_WIDTH = 1.15
CROP_SCALE = 1.15

_ANGLES = np.arange(DIRECTION_COUNT) * 2 * np.pi / DIRECTION_COUNT
# Maps a gradient's (dx, dy, magnitude) to a response per direction, which is positive only within
# one bin of that direction.
_DIRECTION_PROJECTION = np.array(
    [np.cos(_ANGLES), np.sin(_ANGLES), np.full(DIRECTION_COUNT, -np.cos(_ANGLES[1]))], np.float32
)


def crop_face(gray: np.ndarray, box: Box, size: tuple[int, int] = (CROP_PX, CROP_PX)) -> np.ndarray:
    """Crop a square from the eyebrows to the chin, as float32 of `size` (width, height)."""
    x, y, width, height = box
    clipped_height = min(height, MAX_HEIGHT_PER_WIDTH * width)
    side_px = CROP_SCALE * (width + clipped_height) / 2
    left, top = x + (width - side_px) / 2, y + height - (clipped_height + side_px) / 2
    return crop_box(gray, (left, top, side_px, side_px), size)


def compute_edge_map(crop: np.ndarray) -> np.ndarray:
    """Return (CELL_COUNT, CELL_COUNT, DIRECTION_COUNT) locally normalised gradient histograms.

    Unlike grey levels, they are robust to illumination and to small errors in the box.
    """
    dx, dy = cv2.Sobel(crop, -1, 1, 0), cv2.Sobel(crop, -1, 0, 1)
    edges = np.maximum(cv2.merge([dx, dy, cv2.magnitude(dx, dy)]) @ _DIRECTION_PROJECTION, 0)
    smoothed_edges = cv2.GaussianBlur(edges, (5, 5), 1)
    cells = cv2.resize(smoothed_edges, (CELL_COUNT, CELL_COUNT), interpolation=cv2.INTER_AREA)
    local_energy = cv2.GaussianBlur(cells.sum(axis=2), (5, 5), 1)
    return np.sqrt(cells / (local_energy + 0.1 * local_energy.mean() + 1e-3)[..., None])
