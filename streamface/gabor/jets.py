"""Jets: the responses of 5 frequencies x 8 orientations of Gabor wavelets at a point."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LEVELS = 5
ORIENTATIONS = 8
JET_SIZE = LEVELS * ORIENTATIONS
_KERNEL_RADIUS_SIGMAS = 2.5


class _FrequencyBand:
    """The wavelets of one frequency. Their isotropic envelope makes them separable."""

    def __init__(self, frequency: float, sigma: float) -> None:
        self.radius = math.ceil(_KERNEL_RADIUS_SIGMAS * sigma / frequency)
        angles_rad = np.arange(ORIENTATIONS) * math.pi / ORIENTATIONS
        self.wave_vectors = frequency * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
        offsets = np.arange(-self.radius, self.radius + 1)
        envelope = np.exp(-0.5 * (offsets * frequency / sigma) ** 2)
        envelope /= envelope.sum()
        # An extra zero-frequency wavelet measures the local mean, to remove the DC response.
        wave_vectors = np.vstack([self.wave_vectors, [0, 0]])
        self.kernels_x, self.kernels_y = (
            (envelope[:, None] * np.exp(-1j * np.outer(offsets, frequencies))).astype(np.complex64)
            for frequencies in wave_vectors.T
        )
        self.dc_responses = (self.kernels_x.sum(0) * self.kernels_y.sum(0))[:-1]

    def filter_patches(self, patches: np.ndarray) -> np.ndarray:
        row_responses = (patches @ self.kernels_x.view(np.float32)).view(np.complex64)
        responses = np.einsum("pyo,yo->po", row_responses, self.kernels_y)
        return responses[:, :-1] - responses[:, -1:] * self.dc_responses

    def synthesize_patches(self, responses: np.ndarray) -> np.ndarray:
        """Apply the adjoint of `filter_patches`."""
        weights = np.column_stack([responses, -responses @ self.dc_responses.conj()]).conj()
        return ((weights[:, None, :] * self.kernels_y) @ self.kernels_x.T).real


class GaborBank:
    """Wavelengths of 4 to 16 px in half octaves, suitable for a face in a 128 px image.

    `sigma` is the envelope's standard deviation in radians of phase: 2π is one wavelength.
    """

    def __init__(self, sigma: float = 2 * math.pi, shortest_wavelength_px: float = 4.0) -> None:
        max_frequency = 2 * math.pi / shortest_wavelength_px
        self._bands = [
            _FrequencyBand(max_frequency / 2 ** (level / 2), sigma) for level in range(LEVELS)
        ]
        self.wave_vectors = np.vstack([band.wave_vectors for band in self._bands])
        """(40, 2) wave vectors in radians per pixel, finest level first."""
        self.radius = self._bands[-1].radius

    def jets(self, gray: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return (n, 40) complex jets at (n, 2) `points` (x, y). Image edges are replicated."""
        padded_image = np.pad(gray, self.radius, mode="edge").astype(np.float32)
        pixels, phase_factors = self._round_points(points, gray.shape)
        responses = []
        for band in self._bands:
            x, y = (pixels + self.radius - band.radius).T
            kernel_size = 2 * band.radius + 1
            responses.append(
                band.filter_patches(
                    sliding_window_view(padded_image, (kernel_size, kernel_size))[y, x]
                )
            )
        return np.hstack(responses) * phase_factors

    def apply_adjoint(
        self, jets: np.ndarray, points: np.ndarray, shape: tuple[int, int]
    ) -> np.ndarray:
        """Sum the wavelets at `points`, weighted by `jets`, into an image of `shape`."""
        pixels, phase_factors = self._round_points(points, shape)
        padded_image = np.zeros(np.add(shape, 2 * self.radius), np.float32)
        band_responses = np.hsplit((jets * phase_factors.conj()).astype(np.complex64), LEVELS)
        for band, responses in zip(self._bands, band_responses, strict=True):
            corners = pixels + self.radius - band.radius
            for (x, y), patch in zip(corners, band.synthesize_patches(responses), strict=True):
                padded_image[y : y + len(patch), x : x + len(patch)] += patch
        return padded_image[self.radius : -self.radius, self.radius : -self.radius]

    def _round_points(
        self, points: np.ndarray, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest pixels, and the phase factors that correct for the rounding."""
        clipped_points = np.clip(points, 0, [shape[1] - 1, shape[0] - 1])
        pixels = np.rint(clipped_points).astype(np.intp)
        return pixels, np.exp(1j * (clipped_points - pixels) @ self.wave_vectors.T).astype(
            np.complex64
        )


def jet_similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of the magnitudes, along the last axis; 0 for a zero jet."""
    first, second = np.abs(first), np.abs(second)
    norm_products = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(-1) / np.maximum(norm_products, 1e-20)
