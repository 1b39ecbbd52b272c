"""Applies DL-IN adaptively: fully under harsh illumination, not to well-lit or profile faces."""

import cv2
import numpy as np

from streamface.illumination.model import Dictionaries, load_dictionaries
from streamface.illumination.patches import apply_gaussian_blur, resize_image

TIGHT_CROP = np.s_[33:108, 23:89]
"""The region of a 112 px aligned crop that spans the eyebrows to the chin."""
_STANDARD_MEAN, _STANDARD_STD = 120, 38
_FEATHER_PX = 5


def estimate_correction_strength(face: np.ndarray, is_frontal: bool = False) -> float:
    """Return the blend weight of DL-IN for a tight grey crop, from 0 to 1.

    Non-uniformity is weighted far above low brightness, so that dark skin is not classified as poor
    illumination. If `is_frontal`, left-right asymmetry indicates side lighting and is added.
    """
    log_image = np.log(resize_image(face, 14)[1:-1, 1:-1] + np.float32(3))
    harshness_score = log_image.std() + 0.35 * max(np.log(100) - np.median(log_image), -0.3)
    if is_frontal:
        harshness_score += np.std(log_image - log_image[:, ::-1]) / 2
    return float(np.interp(harshness_score, [0.55, 1.0], [0, 1]))


def normalize_tight_crop(face: np.ndarray, dictionaries: Dictionaries | None = None) -> np.ndarray:
    """Normalise the illumination of a tight 8-bit grey crop of any size."""
    strength = estimate_correction_strength(face)
    return _blend_images(face, _relight_crop(face, dictionaries), strength) if strength else face


def normalize_aligned_crop(
    crop: np.ndarray, off_axis_angle_deg: float = 0.0, dictionaries: Dictionaries | None = None
) -> np.ndarray:
    """Convert a 112 px aligned BGR crop to grey, and normalise its illumination.

    The dictionaries are trained on frontal faces and would synthesise frontal features on a rotated
    head, so the strength falls to 0 as `off_axis_angle_deg` goes from 20 to 40.
    """
    gray = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)
    strength = estimate_correction_strength(gray[TIGHT_CROP], is_frontal=off_axis_angle_deg < 20)
    strength *= float(np.interp(off_axis_angle_deg, [20, 40], [1, 0]))
    if not strength:
        return gray
    relit_image = _relight_crop(gray[TIGHT_CROP], dictionaries)
    # Outside `TIGHT_CROP`, the input's local contrast modulates the relit face's brightness.
    rows, columns = TIGHT_CROP
    margins = rows.start, len(gray) - rows.stop, columns.start, len(gray) - columns.stop
    padded_face = cv2.copyMakeBorder(relit_image, *margins, cv2.BORDER_REPLICATE)
    offset_gray = gray + np.float32(3)
    border_image = apply_gaussian_blur(padded_face, 6) * np.sqrt(
        offset_gray / apply_gaussian_blur(offset_gray, 6)
    )
    face_mask = np.zeros_like(padded_face)
    face_mask[TIGHT_CROP] = 1
    face_mask = np.maximum(2 * apply_gaussian_blur(face_mask, _FEATHER_PX / 2) - 1, 0)
    return _blend_images(gray, border_image + face_mask * (padded_face - border_image), strength)


def _relight_crop(face: np.ndarray, dictionaries: Dictionaries | None) -> np.ndarray:
    relit_image = (dictionaries or load_dictionaries()).relight(face)
    return resize_image(relit_image * _STANDARD_STD + _STANDARD_MEAN, face.shape[1], face.shape[0])


def _blend_images(
    original_image: np.ndarray, relit_image: np.ndarray, strength: float
) -> np.ndarray:
    return cv2.addWeighted(original_image, 1 - strength, relit_image, strength, 0, dtype=cv2.CV_8U)
