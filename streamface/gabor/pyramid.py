"""A Gaussian pyramid in compiled code: OpenCV's would add three calls per face and frame."""

import numpy as np

from streamface.jit.decorators import jit_inline
from streamface.jit.simd import SIMD_WIDTH, SimdVector, simd_load, simd_store


@jit_inline
def _apply_binomial_filter(
    array: np.ndarray, rows: tuple[int, ...], left: int, step: int
) -> SimdVector:
    """Apply the 5-tap binomial filter across `rows` (`step` 0) or along one row (`step` 1)."""
    outer_taps = simd_load(array, (rows[0], left)) + simd_load(array, (rows[4], left + 4 * step))
    inner_taps = simd_load(array, (rows[1], left + step)) + simd_load(
        array, (rows[3], left + 3 * step)
    )
    return (outer_taps + 4 * inner_taps + 6 * simd_load(array, (rows[2], left + 2 * step))) / 16


@jit_inline
def _downsample_level(level: np.ndarray) -> np.ndarray:
    side = level.shape[1]
    next_level, last_index = np.zeros((side // 2 + 1, side // 2), np.float32), side - 1
    filtered_rows = np.empty((side // 2, side + 4), np.float32)
    for row in range(side // 2):
        y = 2 * row
        rows = abs(y - 2), abs(y - 1), y, y + 1, last_index - abs(last_index - y - 2)
        for x in range(0, side, SIMD_WIDTH):
            simd_store(filtered_rows, (row, x + 2), _apply_binomial_filter(level, rows, x, 0))
        filtered_rows[row, 0], filtered_rows[row, 1] = filtered_rows[row, 4], filtered_rows[row, 3]
        filtered_rows[row, side + 2], filtered_rows[row, side + 3] = (
            filtered_rows[row, side],
            filtered_rows[row, last_index],
        )
    for row in range(side // 2):
        for x in range(0, side, SIMD_WIDTH):
            simd_store(
                filtered_rows,
                (row, x),
                _apply_binomial_filter(filtered_rows, (row, row, row, row, row), x, 1),
            )
    for row in range(side // 2):
        for x in range(side // 2):
            next_level[row, x] = filtered_rows[row, 2 * x]
    return next_level


@jit_inline
def build_pyramid(crop: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return three float32 levels of a square `crop` whose side is a multiple of 32.

    Each level has one padding row, because `sample_jets` excludes an image's last row.
    """
    side = len(crop)
    fine_level = np.empty((side + 1, side), np.float32)
    for y in range(side + 1):
        for x in range(side):
            fine_level[y, x] = crop[min(y, side - 1), x]
    middle_level = _downsample_level(fine_level)
    return fine_level, middle_level, _downsample_level(middle_level)
