"""JPEG encoding for the live page and the report."""

import cv2
import numpy as np

from streamface.imaging.image_buffer import ImageBuffer


def encode_jpeg(image: ImageBuffer, max_side_px: int) -> bytes:
    """Downscale the planes to `max_side_px` before colour conversion, which is then cheaper."""
    scale = max_side_px / max(image.height, image.width)
    if scale < 1:
        planes = tuple(_downscale_plane(plane, scale) for plane in image.planes)
        image = ImageBuffer(planes, image.layout, image.full_range, image.bt709)
    return cv2.imencode(".jpg", image.bgr(), [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def _downscale_plane(plane: np.ndarray, scale: float) -> np.ndarray:
    height, width = (max(1, round(side * scale)) for side in plane.shape[:2])
    # INTER_AREA is fast only for a factor of 2. Bilinear scaling by less causes little aliasing.
    while plane.shape[0] >= 2 * height and plane.shape[1] >= 2 * width:
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(plane, (width, height))
