"""Anti-aliased crops: sample a finer grid than the output's, then average it down."""

import cv2
import numpy as np

from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.warp import warp_array


def crop_oversampled(
    image: np.ndarray | ImageBuffer,
    sample_to_image: np.ndarray,
    size: tuple[int, int],
    oversampling: int,
    border_value: int | None = None,
    dtype: type[np.generic] | None = None,
) -> np.ndarray:
    """Return a crop of `size` (width, height) whose pixels average `oversampling`² samples each.

    `sample_to_image` is the 2x3 map from the sample grid, which is `oversampling` times `size`, to
    `image`. An `ImageBuffer` gives BGR with replicated edges; for an array, `border_value` is as
    in `warp_array`. The samples are converted to `dtype`, if given, before they are averaged.
    """
    grid_size = size[0] * oversampling, size[1] * oversampling
    if isinstance(image, ImageBuffer):
        samples = image.warp_bgr(sample_to_image, grid_size)
    else:
        samples = warp_array(image, sample_to_image, grid_size, border_value)
    if dtype is not None:
        samples = samples.astype(dtype)
    return samples if oversampling == 1 else cv2.resize(samples, size, interpolation=cv2.INTER_AREA)
