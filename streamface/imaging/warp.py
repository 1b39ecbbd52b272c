"""Affine resampling of one pixel array."""

import cv2
import numpy as np

_FLAGS = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR


def warp_array(
    pixels: np.ndarray,
    crop_to_image: np.ndarray,
    size: tuple[int, int],
    border_value: int | None = None,
) -> np.ndarray:
    """Sample a crop of `size` (width, height) bilinearly, through the 2x3 map `crop_to_image`.

    Samples outside `pixels` get `border_value`, or the nearest edge pixel if it is None.
    """
    if border_value is None:
        return cv2.warpAffine(
            pixels, crop_to_image, size, flags=_FLAGS, borderMode=cv2.BORDER_REPLICATE
        )
    return cv2.warpAffine(pixels, crop_to_image, size, flags=_FLAGS, borderValue=border_value)
