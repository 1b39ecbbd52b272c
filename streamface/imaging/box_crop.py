"""Anti-aliased crops of axis-aligned boxes."""

import math

import numpy as np

from streamface.imaging.oversampling import crop_oversampled

type Box = tuple[float, float, float, float]

MAX_OVERSAMPLING = 6


def crop_box(gray: np.ndarray, box: Box, size: tuple[int, int]) -> np.ndarray:
    """Resample `box` (x, y, width, height) to float32 of `size` (width, height).

    (x, y) is the outer corner of the result's first pixel. The image's edges are replicated.
    """
    x, y, width, height = box
    downscale = max(width / size[0], height / size[1])
    oversampling = min(max(math.ceil(downscale), 1), MAX_OVERSAMPLING)
    step_x, step_y = width / (size[0] * oversampling), height / (size[1] * oversampling)
    sample_to_image = np.array([[step_x, 0, x + step_x / 2], [0, step_y, y + step_y / 2]])
    return crop_oversampled(gray, sample_to_image, size, oversampling, dtype=np.float32)
