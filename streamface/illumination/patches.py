"""DL-IN's inputs: illumination-invariant feature images, split into overlapping 5x5 patches."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

PATCH_PX = 5
FEATURE_WIDTH_PX = 84
_MARGINS_PX = (PATCH_PX // 2,) * 4
# Patch weights taper towards the edges, which prevents blocking artefacts.
_TAPER_1D = [0.4, 0.85, 1, 0.85, 0.4]
_TAPER = np.outer(_TAPER_1D, _TAPER_1D).ravel()


def apply_gaussian_blur(image: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (2 * round(2.5 * sigma_px) + 1,) * 2, sigma_px)


def resize_image(image: np.ndarray, width_px: int, height_px: int | None = None) -> np.ndarray:
    """Resize `image`. Without `height_px`, the aspect ratio is DL-IN's 7:8."""
    # INTER_AREA at a scale ratio under 2 samples unevenly, which causes a grid artefact.
    interpolation = cv2.INTER_AREA if 2 * width_px <= image.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(
        image, (width_px, height_px or width_px * 8 // 7), interpolation=interpolation
    )


def standardize_image(image: np.ndarray) -> np.ndarray:
    return (image - image.mean()) / (image.std() + 1e-6)


class IlluminationFeatures(NamedTuple):
    """Exposure-invariant feature images, in the log domain as illumination is multiplicative."""

    fine: np.ndarray
    coarse: np.ndarray
    """`fine` and `coarse` are bands divided by local amplitude, to recover shadow detail."""
    brightness: np.ndarray
    contrast: np.ndarray
    """The unnormalised difference from the local mean; it separates dark from light eyebrows."""
    median_contrast: np.ndarray
    """The difference from the local median, which has no halo at shadow edges."""


def compute_illumination_features(face: np.ndarray) -> IlluminationFeatures:
    """Compute the features of a tight grey crop. tanh keeps shadow edges from dominating them."""
    face = np.maximum(resize_image(face.astype(np.float32), FEATURE_WIDTH_PX), 0)
    log_image = np.log(face + (0.5 + 0.003 * face.mean()))
    local_mean = apply_gaussian_blur(log_image, 5)
    return IlluminationFeatures(
        _equalize_band(log_image - apply_gaussian_blur(log_image, 1.5)),
        _equalize_band(apply_gaussian_blur(log_image, 1) - local_mean),
        (log_image - log_image.mean()) * (1.5 / (log_image.std() + 0.5)),
        1.8 * np.tanh(2.5 * (log_image - local_mean)),
        1.8 * np.tanh(2 * (log_image - _compute_local_median(log_image))),
    )


def _equalize_band(band: np.ndarray) -> np.ndarray:
    amplitude = np.abs(band)
    return 1.5 * np.tanh(
        0.6 * band / (apply_gaussian_blur(amplitude, 5) + (0.3 * amplitude.mean() + 1e-3))
    )


def _compute_local_median(log_image: np.ndarray) -> np.ndarray:
    # cv2.medianBlur supports kernels over 5 px only for uint8.
    quantized_image = np.clip(
        (resize_image(log_image, FEATURE_WIDTH_PX // 2) + 0.5) * 42, 0, 255
    ).astype(np.uint8)
    return resize_image(
        cv2.medianBlur(quantized_image, 11) / np.float32(42) - 0.5, FEATURE_WIDTH_PX
    )


@dataclass(frozen=True)
class PatchGrid:
    """Patches of an image `width_px` wide, centred every `stride_px` pixels."""

    width_px: int
    stride_px: int

    @property
    def height_px(self) -> int:
        return self.width_px * 8 // 7

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns of patches."""
        return -(-self.height_px // self.stride_px), -(-self.width_px // self.stride_px)

    def extract_patches(self, image: np.ndarray) -> np.ndarray:
        """Return one row per patch. `image` has the grid's size and any channel count."""
        channel_count = image.size // (self.width_px * self.height_px)
        padded_image = cv2.copyMakeBorder(image, *_MARGINS_PX, cv2.BORDER_REFLECT)
        window_shape = (PATCH_PX, PATCH_PX * channel_count)
        windows = sliding_window_view(padded_image.reshape(len(padded_image), -1), window_shape)
        return windows[:: self.stride_px, :: self.stride_px * channel_count].reshape(
            -1, PATCH_PX**2 * channel_count
        )

    def merge_patches(self, patches: np.ndarray) -> np.ndarray:
        """Reassemble an image as the taper-weighted mean of the overlapping `patches`."""
        pixel_indices, weights = self._scatter_table
        image = np.bincount(pixel_indices, weights * patches.ravel())
        return image.astype(np.float32).reshape(self.height_px, self.width_px)

    def compute_inputs(
        self, features: IlluminationFeatures, deviation: np.ndarray, mean_face: np.ndarray
    ) -> np.ndarray:
        """Return the input vector of each patch. `deviation` is the estimate minus `mean_face`."""
        fine_features, coarse_features, brightness, contrast, median_contrast = (
            resize_image(feature, self.width_px) for feature in features
        )
        # Downscaling attenuates the fine band, so it is amplified, and mirrored only at 56 px.
        downscale_ratio = 56 / self.width_px
        fine_features = fine_features * downscale_ratio**0.7
        mirrored_band = (coarse_features if downscale_ratio > 1 else fine_features)[:, ::-1]
        shadow_side = -np.tanh(
            apply_gaussian_blur(brightness - brightness[:, ::-1], self.width_px / 28)
        )
        channels = [
            fine_features,
            coarse_features,
            brightness,
            contrast,
            median_contrast,
            0.4 * deviation,
            0.4 * mean_face,
        ]
        channels += [mirrored_band * (1 + shadow_side) / 2, fine_features * shadow_side]
        if downscale_ratio > 1:  # These channels justify their cost only at low resolution.
            channels += [coarse_features * shadow_side, deviation[:, ::-1], brightness[:, ::-1] / 2]
        return self.extract_patches(cv2.merge(channels))

    @cached_property
    def _scatter_table(self) -> tuple[np.ndarray, np.ndarray]:
        index_image = np.arange(self.width_px * self.height_px, dtype=np.int32)
        pixel_indices = (
            self.extract_patches(index_image.reshape(self.height_px, -1)).ravel().astype(np.intp)
        )
        weights = np.resize(_TAPER, len(pixel_indices))
        return pixel_indices, weights / np.bincount(pixel_indices, weights)[pixel_indices]
