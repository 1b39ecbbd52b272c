"""Baseline illumination filters for comparison with DL-IN. Each takes a tight grey crop."""

import cv2
import numpy as np


def _smooth_image(image: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def apply_tan_triggs(face: np.ndarray) -> np.ndarray:
    """Apply gamma correction, a difference of Gaussians, and two-stage contrast equalisation."""
    intensities = face.astype(np.float32) ** 0.2
    band = _smooth_image(intensities, 1) - _smooth_image(intensities, 2)
    band /= np.mean(np.abs(band) ** 0.1) ** 10 + 1e-9
    band /= np.mean(np.minimum(np.abs(band), 10) ** 0.1) ** 10 + 1e-9
    return 10 * np.tanh(band / 10)


def apply_band_pass(face: np.ndarray) -> np.ndarray:
    """Apply only the difference of Gaussians of the Tan-Triggs filter."""
    intensities = face.astype(np.float32)
    return _smooth_image(intensities, 1) - _smooth_image(intensities, 2)


def compute_local_binary_patterns(face: np.ndarray) -> np.ndarray:
    padded_face = np.pad(face, 1, mode="edge")
    height, width = face.shape
    neighbour_offsets = [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]
    bits = [padded_face[y : y + height, x : x + width] >= face for y, x in neighbour_offsets]
    return np.packbits(bits, axis=0)[0].astype(np.float32)


def compute_self_quotient(face: np.ndarray) -> np.ndarray:
    """Return the self-quotient image (Zhang's equation 5.11), with isotropic Gaussian kernels."""
    intensities = face + np.float32(1)
    return np.sum(
        [np.arctan(intensities / _smooth_image(intensities, sigma)) for sigma in (1, 2, 4)], axis=0
    )


def remove_low_frequencies(face: np.ndarray, diagonal_count: int = 20) -> np.ndarray:
    """Return the log image without its lowest `diagonal_count` DCT anti-diagonals."""
    spectrum = cv2.dct(np.log(face + np.float32(1)))
    spectrum[np.add.outer(*map(np.arange, face.shape)) < diagonal_count] = 0
    return cv2.idct(spectrum)


def remove_coarse_wavelets(face: np.ndarray, level_count: int = 2) -> np.ndarray:
    """Return the log image without its Haar approximation at `level_count` levels."""
    log_image, block_px = np.log(face + np.float32(1)), 2**level_count
    blocks = log_image.reshape(len(face) // block_px, block_px, -1, block_px)
    return (blocks - blocks.mean(axis=(1, 3), keepdims=True)).reshape(face.shape)


def normalize_images(images: np.ndarray | list[np.ndarray]) -> np.ndarray:
    """Return one row per image, with zero mean and unit norm."""
    vectors = np.array(images, np.float32).reshape(len(images), -1)
    vectors -= vectors.mean(axis=1, keepdims=True)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
