"""Pixels at their displayed size and orientation, kept in the decoder's format."""

from functools import cached_property
from typing import Literal

import numpy as np

PixelLayout = Literal["yuv420", "bgr", "gray"]


class ImageBuffer:
    """An 8-bit image. Rows may be padded, so planes need not be contiguous.

    `yuv420` has a Y plane, and U and V planes of half its size, rounded up.
    """

    def __init__(
        self,
        planes: tuple[np.ndarray, ...],
        layout: PixelLayout,
        full_range: bool = True,
        bt709: bool = False,
    ) -> None:
        self.planes = planes
        self.layout = layout
        self.full_range = full_range
        self.bt709 = bt709
        self.height, self.width = planes[0].shape[:2]

    @classmethod
    def from_array(cls, pixels: np.ndarray) -> ImageBuffer:
        """Wrap a (height, width, 3) BGR or a (height, width) grey array, without copying it."""
        return cls((pixels,), "gray" if pixels.ndim == 2 else "bgr")

    @cached_property
    def gray(self) -> np.ndarray:
        """The grey image. For video it is the luma plane itself, without a copy."""
        import cv2  # Deferred: pipeline planning imports this module, and must not load OpenCV.

        first_plane = self.planes[0]
        return (
            cv2.cvtColor(first_plane, cv2.COLOR_BGR2GRAY) if self.layout == "bgr" else first_plane
        )

    def bgr(self) -> np.ndarray:
        """Return the whole image as a new BGR array. For a region, `warp_bgr` is much faster."""
        import cv2

        planes = list(self.planes)
        if self.layout == "yuv420":
            planes[1:] = [cv2.resize(plane, (self.width, self.height)) for plane in planes[1:]]
        return self._convert_to_bgr(planes)

    def warp_bgr(self, crop_to_image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Return a BGR crop of `size` (width, height), through the 2x3 map `crop_to_image`."""
        from streamface.imaging.warp import warp_array

        crop_to_chroma = crop_to_image / 2 - [[0, 0, 0], [0, 0, 0.25]]
        transforms = crop_to_image, crop_to_chroma, crop_to_chroma
        planes = [
            warp_array(plane, transform, size)
            for plane, transform in zip(self.planes, transforms, strict=False)
        ]
        return self._convert_to_bgr(planes)

    def _convert_to_bgr(self, planes: list[np.ndarray]) -> np.ndarray:
        import cv2

        if self.layout == "bgr":
            return planes[0].copy()
        if self.layout == "gray":
            return cv2.cvtColor(planes[0], cv2.COLOR_GRAY2BGR)
        return cv2.transform(cv2.merge(planes), self.yuv_to_bgr)

    @property
    def yuv_to_bgr(self) -> np.ndarray:
        """The 3x4 affine map from this image's Y, U and V to B, G and R."""
        red_weight, blue_weight = (0.2126, 0.0722) if self.bt709 else (0.299, 0.114)
        green_weight = 1 - red_weight - blue_weight
        u_to_blue, v_to_red = 2 * (1 - blue_weight), 2 * (1 - red_weight)
        matrix = np.array(
            [
                [1, u_to_blue, 0],
                [1, -u_to_blue * blue_weight / green_weight, -v_to_red * red_weight / green_weight],
                [1, 0, v_to_red],
            ]
        )
        if not self.full_range:
            matrix *= [255 / 219, 255 / 224, 255 / 224]
        return np.column_stack([matrix, -matrix @ [0 if self.full_range else 16, 128, 128]])
