"""Thumbnails of aligned faces, whose correlation is a cheap test for an identity switch.

A dissolve, a wipe or two crossing heads can change the person in a track without ending it.
"""

import cv2
import numpy as np

from streamface.imaging.alignment import compute_crop_transform
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.oversampling import crop_oversampled
from streamface.recognition.matcher import normalize_vector

_THUMBNAIL_PX = 28
_THUMBNAIL_SIZE = (_THUMBNAIL_PX, _THUMBNAIL_PX)
_OVERSAMPLING = 2
# Two people rarely correlate above this; one person who talks or turns slightly rarely below it.
_MIN_UNCHANGED_CORRELATION = 0.7


def compute_crop_thumbnail(crop: np.ndarray) -> np.ndarray:
    gray_crop = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)
    return _compute_descriptor(cv2.resize(gray_crop, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA))


def compute_thumbnail(image: ImageBuffer, landmarks: np.ndarray) -> np.ndarray:
    """Approximate `compute_crop_thumbnail`, without the cost of a full-size colour crop."""
    transform = compute_crop_transform(landmarks, _OVERSAMPLING * _THUMBNAIL_PX)
    return _compute_descriptor(
        crop_oversampled(image.gray, transform, _THUMBNAIL_SIZE, _OVERSAMPLING)
    )


def has_changed(reference: np.ndarray | None, thumbnail: np.ndarray) -> bool:
    return reference is not None and bool(reference @ thumbnail < _MIN_UNCHANGED_CORRELATION)


def _compute_descriptor(downscaled_image: np.ndarray) -> np.ndarray:
    """The high-pass filtered log intensities of the downscaled crop, as a unit vector."""
    log_image = np.log(downscaled_image[2:, 3:-3] + np.float32(8))
    # The 1e-3 offset dominates rounding errors, so that two uniform crops correlate.
    return normalize_vector((log_image - cv2.GaussianBlur(log_image, (13, 13), 2.5)).ravel() + 1e-3)
