"""A drawable copy of an image. Only the drawn pixels are converted from BGR to YUV."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from streamface.imaging.image_buffer import ImageBuffer

type Bgr = tuple[int, int, int]

_SUBPIXEL_BITS = 3


def to_yuv420(image: ImageBuffer) -> ImageBuffer:
    """Return `image` if its layout is `yuv420`, or else a limited-range BT.601 copy."""
    if image.layout == "yuv420":
        return image
    return ImageBuffer(
        _convert_to_planes(image.bgr(), _compute_bgr_to_yuv(False, False)), "yuv420", False, False
    )


class Canvas:
    """Coordinates are in full-resolution pixels. Drawing is clipped to the image bounds."""

    def __init__(self, image: ImageBuffer) -> None:
        image = to_yuv420(image)
        self.width, self.height = image.width, image.height
        self._planes = tuple(plane.copy() for plane in image.planes)
        self._color_space = (image.full_range, image.bt709)
        self.image = ImageBuffer(self._planes, "yuv420", *self._color_space)

    def draw_lines(self, paths: Any, color: Bgr, thickness: int = 1) -> None:
        """Draw paths of `to_fixed_point` positions. A path from a point to itself is a dot."""
        y, u, v = _convert_color_to_yuv(color, *self._color_space)
        y_plane, u_plane, v_plane = self._planes
        cv2.polylines(y_plane, paths, False, y, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        # Chroma has half the resolution, and needs no antialiasing: perceived edges are luma.
        for plane, value in ((u_plane, u), (v_plane, v)):
            cv2.polylines(
                plane, paths, False, value, (thickness + 1) // 2, cv2.LINE_8, _SUBPIXEL_BITS + 1
            )

    def create_sprite(self, bgr: np.ndarray) -> tuple[np.ndarray, ...]:
        """Convert `bgr` to planes in this canvas's colour space, for `paste_sprite`."""
        return _convert_to_planes(bgr, _compute_bgr_to_yuv(*self._color_space))

    def paste_sprite(self, sprite: tuple[np.ndarray, ...], x: float, y: float) -> None:
        """Copy `sprite` with its top left corner at (x, y), clamped to the image bounds."""
        height, width = sprite[0].shape
        left = max(0, min(int(x), self.width - width)) // 2
        top = max(0, min(int(y), self.height - height)) // 2
        for plane, sprite_plane, scale in zip(self._planes, sprite, (2, 1, 1), strict=True):
            row_count, column_count = sprite_plane.shape
            target = plane[top * scale :, left * scale :][:row_count, :column_count]
            target[:] = sprite_plane[: target.shape[0], : target.shape[1]]

    def blur_ellipse(
        self, x: float, y: float, width: float, height: float, cell_count: int
    ) -> None:
        """Downsample the inscribed ellipse to about `cell_count` pixels across, then upsample."""
        for plane, scale in zip(self._planes, (1, 0.5, 0.5), strict=True):
            left, top = max(0, int(x * scale)), max(0, int(y * scale))
            right, bottom = int((x + width) * scale) + 1, int((y + height) * scale) + 1
            region = plane[top : max(0, bottom), left : max(0, right)]
            if not region.size:
                continue
            size = region.shape[::-1]
            cell_px = max(1.0, width * scale / cell_count)
            grid_size = [max(1, round(side / cell_px)) for side in size]
            downsampled_region = cv2.resize(region, grid_size, interpolation=cv2.INTER_AREA)
            blurred_region = cv2.resize(downsampled_region, size, interpolation=cv2.INTER_CUBIC)
            mask = np.zeros(region.shape, np.uint8)
            center = ((x + width / 2) * scale - left, (y + height / 2) * scale - top)
            cv2.ellipse(mask, (center, (width * scale, height * scale), 0), 255, cv2.FILLED)
            cv2.copyTo(blurred_region, mask, region)


def to_fixed_point(points: np.ndarray) -> np.ndarray:
    return (points * (1 << _SUBPIXEL_BITS)).astype(np.int32)


def _convert_to_planes(bgr: np.ndarray, bgr_to_yuv: np.ndarray) -> tuple[np.ndarray, ...]:
    y, *chroma = cv2.split(cv2.transform(bgr, bgr_to_yuv))
    chroma_size = ((y.shape[1] + 1) // 2, (y.shape[0] + 1) // 2)
    return y, *(cv2.resize(plane, chroma_size, interpolation=cv2.INTER_AREA) for plane in chroma)


@lru_cache
def _compute_bgr_to_yuv(full_range: bool, bt709: bool) -> np.ndarray:
    yuv_to_bgr = ImageBuffer((np.empty((0, 0)),), "yuv420", full_range, bt709).yuv_to_bgr
    return np.linalg.inv(np.vstack([yuv_to_bgr, [0, 0, 0, 1]]))[:3]


@lru_cache
def _convert_color_to_yuv(color: Bgr, full_range: bool, bt709: bool) -> list[float]:
    return (_compute_bgr_to_yuv(full_range, bt709) @ [*color, 1]).tolist()
