"""Views and simulated camera degradations, for training and calibrating the matchers."""

import cv2
import numpy as np

from streamface.enrolment.view_extraction import (
    NoClearFaceError,
    analyze_photo,
    select_dominant_face,
)
from streamface.imaging.image_buffer import ImageBuffer
from streamface.recognition.quality import find_quality_issue
from streamface.recognition.view import FaceView, extract_view

CROP_TO_FACE_RATIO = 1.3
"""The side of an aligned crop, relative to the longer side of the face's box."""


def extract_usable_view(photo: np.ndarray) -> FaceView | None:
    """The view in a tightly cropped photo, which gets a margin. None for poor quality."""
    scale = 128 / photo.shape[1]
    downscaled_image = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    image = ImageBuffer.from_array(
        cv2.copyMakeBorder(downscaled_image, 32, 32, 32, 32, cv2.BORDER_REPLICATE)
    )
    try:
        face = select_dominant_face(analyze_photo(image), image)
    except NoClearFaceError:
        return None
    return None if find_quality_issue(face) else extract_view(face, image)


def fit_suppression_directions(samples: np.ndarray, count: int, power: float) -> np.ndarray:
    """Rows for `suppress_directions` along the top `count` axes. A `power` of 0.5 whitens."""
    variances, axes = np.linalg.eigh(samples.T @ samples)
    gains = (variances[-count - 1] / variances[-count:]) ** power
    return (axes[:, -count:] * np.sqrt(1 - gains)).T


def simulate_low_quality_camera(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Uneven light, low resolution, noise and compression, each by a random amount."""
    size = photo.shape[1::-1]
    light = cv2.resize(
        rng.normal(0, rng.uniform(0, 1), (3, 3)), size, interpolation=cv2.INTER_CUBIC
    )
    relit_photo = photo * np.exp(light - light.max() / 2 + rng.uniform(-0.8, 0.1))[..., None]
    scale = rng.uniform(0.28, 0.8)
    downscaled_image = cv2.resize(
        relit_photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
    )
    downscaled_image = cv2.GaussianBlur(downscaled_image, (5, 5), rng.uniform(0.2, 1))
    downscaled_image += rng.normal(0, rng.uniform(0, 4), (*downscaled_image.shape[:2], 1))
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))]
    jpeg = cv2.imencode(".jpg", downscaled_image.clip(0, 255).astype(np.uint8), quality)[1]
    decoded_image = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    assert decoded_image is not None
    return cv2.resize(decoded_image, size)


def apply_motion_blur(image: np.ndarray, length_px: float, rng: np.random.Generator) -> np.ndarray:
    """Average `image` along a line of `length_px` in a random direction."""
    radius = int(length_px / 2) + 1
    offsets = np.linspace(-length_px / 2, length_px / 2, 64) * np.exp(1j * rng.uniform(0, np.pi))
    edges = np.arange(-radius - 0.5, radius + 1)
    kernel = np.histogram2d(offsets.imag, offsets.real, [edges, edges])[0]
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def degrade_crop(crop: np.ndarray, face_px: float, rng: np.random.Generator) -> np.ndarray:
    """Simulate the misalignment, motion blur and compression of a moving face of `face_px`."""
    side_px = len(crop)
    warp = cv2.getRotationMatrix2D(
        (side_px / 2, side_px / 2), rng.normal(0, 2), rng.normal(1, 0.02)
    )
    warp[:, 2] += rng.normal(0, 50 / face_px, 2)
    warped_crop = cv2.warpAffine(crop, warp, (side_px, side_px), borderMode=cv2.BORDER_REPLICATE)
    blurred_crop = apply_motion_blur(warped_crop, rng.uniform(0, 8), rng)
    small_px = round(CROP_TO_FACE_RATIO * face_px)
    downscaled_image = cv2.resize(blurred_crop, (small_px, small_px), interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(
        ".jpg", downscaled_image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 70))]
    )[1]
    decoded_image = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    assert decoded_image is not None
    return cv2.resize(decoded_image, (side_px, side_px))
