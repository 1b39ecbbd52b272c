"""Displacement from Gabor phase (Maurer and von der Malsburg 1996; Wiskott et al. 1997).

One small filter bank is applied to every level of an image pyramid, instead of large kernels.
"""

import math

import numpy as np

from streamface.jit.decorators import jit_inline
from streamface.jit.simd import (
    SIMD_WIDTH,
    SimdVector,
    broadcast,
    reduce_sum,
    select_less,
    simd_load,
    simd_sqrt,
)

RADIUS_PX = 5
ORIENTATIONS = 4
_WAVELENGTH_PX = 5.0
_SIGMA_PX = 2.2
_SIDE_PX = 2 * RADIUS_PX + 1
# The jet energy of 8-bit quantization and mild sensor noise.
_NOISE_ENERGY = 1.0
# Added to the mismatch, to limit the precision of a perfect match.
_MISMATCH_FLOOR = 0.004


def _build_filter_bank() -> tuple[np.ndarray, np.ndarray]:
    angles_rad = np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS
    wave_vectors = (
        2 * np.pi / _WAVELENGTH_PX * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
    )
    # Each kernel row is zero-padded to one SIMD vector.
    y, x = np.mgrid[:_SIDE_PX, :SIMD_WIDTH] - RADIUS_PX
    envelope = np.exp(-(x**2 + y**2) / (2 * _SIGMA_PX**2)) * (x <= RADIUS_PX)
    kernels = envelope * np.exp(-1j * np.tensordot(wave_vectors, [x, y], 1))
    kernels -= envelope * kernels.sum((1, 2), keepdims=True) / envelope.sum()
    kernels /= np.linalg.norm(envelope)
    components = np.stack([kernels.real, kernels.imag], 1).reshape(
        2 * ORIENTATIONS, _SIDE_PX, SIMD_WIDTH
    )
    return wave_vectors, components.astype(np.float32)


_WAVE_VECTORS, _KERNELS = _build_filter_bank()


@jit_inline
def sample_jets(
    level: np.ndarray, scale: float, points: np.ndarray, mask: np.ndarray, jets: np.ndarray
) -> None:
    """Write the jets of the float32 image `level`, at `scale` times `points`, to `jets`.

    Both arrays have a column per point: x and y, and (real, imaginary) pairs. A point whose `mask`
    is False, or whose kernel would cross the image's edge, gets a jet of zeros.
    """
    height, width = level.shape
    for point in range(len(mask)):
        x, y = scale * points[0, point] - RADIUS_PX, scale * points[1, point] - RADIUS_PX
        left, top = math.floor(x), math.floor(y)
        # A vector's padding elements extend into the next row, so the last row is excluded.
        is_inside = 0 <= left < width - _SIDE_PX - 1 and 0 <= top < height - _SIDE_PX - 1
        real_0 = real_1 = real_2 = real_3 = imag_0 = imag_1 = imag_2 = imag_3 = broadcast(0)
        if mask[point] and is_inside:
            upper_row = _interpolate_row(level, top, left, x - left)
            for row in range(_SIDE_PX):
                lower_row = _interpolate_row(level, top + row + 1, left, x - left)
                pixels, upper_row = upper_row + (y - top) * (lower_row - upper_row), lower_row
                real_0, imag_0 = _accumulate_responses(real_0, imag_0, pixels, 0, row)
                real_1, imag_1 = _accumulate_responses(real_1, imag_1, pixels, 1, row)
                real_2, imag_2 = _accumulate_responses(real_2, imag_2, pixels, 2, row)
                real_3, imag_3 = _accumulate_responses(real_3, imag_3, pixels, 3, row)
        responses = (
            reduce_sum(real_0),
            reduce_sum(imag_0),
            reduce_sum(real_1),
            reduce_sum(imag_1),
            reduce_sum(real_2),
            reduce_sum(imag_2),
            reduce_sum(real_3),
            reduce_sum(imag_3),
        )
        for index in range(2 * ORIENTATIONS):
            jets[index, point] = responses[index]


@jit_inline
def _interpolate_row(level: np.ndarray, row: int, left: int, fraction: float) -> SimdVector:
    pixels = simd_load(level, (row, left))
    return pixels + fraction * (simd_load(level, (row, left + 1)) - pixels)


@jit_inline
def _accumulate_responses(
    real: SimdVector, imaginary: SimdVector, pixels: SimdVector, orientation: int, row: int
) -> tuple[SimdVector, SimdVector]:
    return (
        real + pixels * simd_load(_KERNELS, (2 * orientation, row, 0)),
        imaginary + pixels * simd_load(_KERNELS, (2 * orientation + 1, row, 0)),
    )


@jit_inline
def _approximate_atan2(x: SimdVector, y: SimdVector) -> SimdVector:
    """Return atan2(y, x) to within 0.002 rad. It is exact at 0, where tracking converges."""
    abs_x, abs_y = select_less(x, 0, -x, x), select_less(y, 0, -y, y)
    slope = select_less(abs_x, abs_y, abs_x, abs_y) / (
        select_less(abs_x, abs_y, abs_y, abs_x) + 1e-20
    )
    angle = slope * (np.pi / 4 + (1 - slope) * (0.2447 + 0.0663 * slope))
    angle = select_less(abs_x, abs_y, np.pi / 2 - angle, angle)
    angle = select_less(x, 0, np.pi - angle, angle)
    return select_less(y, 0, -angle, angle)


@jit_inline
def estimate_displacement(
    previous_jets: np.ndarray, current_jets: np.ndarray, start: int
) -> tuple[SimdVector, ...]:
    """Return the displacement (dx, dy) between two jets, its precision (xx, xy, yy) and a mismatch.

    Each vector covers the points from index `start`. The mismatch, 0 to 1, is the fraction of the
    jets' energy that the displacement does not explain.
    """
    xx = xy = yy = phase_x = phase_y = squared_phase = broadcast(0)
    total_weight = previous_energy = current_energy = broadcast(0)
    for orientation in range(ORIENTATIONS):
        a, b = (
            simd_load(previous_jets, (2 * orientation, start)),
            simd_load(previous_jets, (2 * orientation + 1, start)),
        )
        c, d = (
            simd_load(current_jets, (2 * orientation, start)),
            simd_load(current_jets, (2 * orientation + 1, start)),
        )
        # (a + ib)(c - id): its argument is the phase difference.
        real, imaginary = a * c + b * d, b * c - a * d
        weight = simd_sqrt(real * real + imaginary * imaginary)
        phase = _approximate_atan2(real, imaginary)
        kx, ky = _WAVE_VECTORS[orientation, 0], _WAVE_VECTORS[orientation, 1]
        xx, xy, yy = xx + weight * kx * kx, xy + weight * kx * ky, yy + weight * ky * ky
        phase_x, phase_y = phase_x + weight * phase * kx, phase_y + weight * phase * ky
        squared_phase, total_weight = squared_phase + weight * phase * phase, total_weight + weight
        previous_energy, current_energy = (
            previous_energy + a * a + b * b,
            current_energy + c * c + d * d,
        )
    ridge = 0.01 * (xx + yy) + 1e-6
    determinant = (xx + ridge) * (yy + ridge) - xy * xy
    dx = ((yy + ridge) * phase_x - xy * phase_y) / determinant
    dy = ((xx + ridge) * phase_y - xy * phase_x) / determinant
    energy = simd_sqrt(previous_energy * current_energy) + 1e-6
    residual_energy = (squared_phase - dx * phase_x - dy * phase_y) / 2
    explained_energy = total_weight - select_less(residual_energy, 0, 0, residual_energy)
    mismatch = 1 - select_less(explained_energy, 0, 0, explained_energy) / energy
    inverse_variance = 1 / (energy * (mismatch + _MISMATCH_FLOOR) + _NOISE_ENERGY)
    return dx, dy, xx * inverse_variance, xy * inverse_variance, yy * inverse_variance, mismatch
