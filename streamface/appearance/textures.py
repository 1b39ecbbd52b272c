"""Samples a face's texture: its pixels, warped from its shape to the mean shape."""

from typing import NamedTuple

import cv2
import numpy as np

from streamface.appearance.shapes import to_points
from streamface.imaging.box_crop import crop_box

# A patch is a PATCH_PX square, scaled so that the shape has an RMS radius of RADIUS_PX.
RADIUS_PX = 24
PATCH_PX = 144
# The texture's margin around the shape, in radii, so that it includes the contour's gradient.
MARGIN = 0.2
_SPLINE_SMOOTHING = 0.01
_NOISE_VARIANCE = 4


class Patch(NamedTuple):
    """A crop around a shape. Patch point p is image point `p * scale + origin`."""

    pixels: np.ndarray
    scale: float
    origin: complex

    @classmethod
    def crop_around(cls, gray: np.ndarray, shape: np.ndarray) -> Patch:
        scale = float(shape.std()) / RADIUS_PX
        side_px = PATCH_PX * scale
        corner = complex(shape.mean()) - side_px / 2 * (1 + 1j)
        pixels = crop_box(gray, (corner.real, corner.imag, side_px, side_px), (PATCH_PX, PATCH_PX))
        return cls(np.rint(pixels).astype(np.uint8), scale, corner + scale / 2 * (1 + 1j))

    def to_patch(self, shape: np.ndarray) -> np.ndarray:
        return (shape - self.origin) / self.scale

    def to_image(self, shape: np.ndarray) -> np.ndarray:
        return shape * self.scale + self.origin


def normalize_contrast(pixels: np.ndarray, spacing: float) -> np.ndarray:
    """Band-pass `pixels` for samples `spacing` radii apart, and divide by the local contrast."""
    sigma = float(spacing) * RADIUS_PX / 2
    image = pixels.astype(np.float32)
    detail = cv2.GaussianBlur(image, (0, 0), sigma) - cv2.GaussianBlur(image, (0, 0), 2.5 * sigma)
    return detail / np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 3 * sigma) + _NOISE_VARIANCE)


def compute_warp_weights(
    reference: np.ndarray, spacing: float, margin: float = MARGIN
) -> np.ndarray:
    """Return (points, samples) weights: `shape @ weights` gives the texture's sample positions.

    The warp is a thin-plate spline, which unlike a triangulation extrapolates outside the shape.
    """
    # Only training needs SciPy, which is slow to import.
    from scipy.interpolate import RBFInterpolator

    points = to_points(reference)
    coordinates = np.arange(points.min() - margin, points.max() + margin, spacing)
    hull = cv2.convexHull(points.astype(np.float32))
    grid = [(x, y) for y in coordinates.tolist() for x in coordinates.tolist()]
    sample_positions = [
        position for position in grid if cv2.pointPolygonTest(hull, position, True) > -margin
    ]
    spline = RBFInterpolator(points, np.eye(len(points)), smoothing=_SPLINE_SMOOTHING)
    return spline(sample_positions).T.astype(np.float32)


def sample_textures(image: np.ndarray, shapes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (shapes, samples) textures with zero mean and unit norm (Zhang's eq. 3.5)."""
    x, y = shapes.real.astype(np.float32) @ weights, shapes.imag.astype(np.float32) @ weights
    textures = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    textures -= textures.mean(axis=1, keepdims=True)
    return textures / (np.linalg.norm(textures, axis=1, keepdims=True) + 1e-6)
