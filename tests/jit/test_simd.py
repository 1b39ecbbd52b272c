import numpy as np
import pytest

from streamface.jit.decorators import jit_compile
from streamface.jit.simd import (
    SIMD_WIDTH,
    broadcast,
    reduce_sum,
    select_less,
    simd_load,
    simd_sqrt,
    simd_store,
)


@jit_compile
def apply_all_operations(rows, offset, scalar):
    left, right = simd_load(rows, (0, offset)), simd_load(rows, (1, offset))
    result = broadcast(2)
    result += select_less(left, scalar, -left / right, simd_sqrt(right)) * scalar - (1 - left) / 4
    simd_store(rows, (2, offset), result)
    return reduce_sum(result)


@pytest.mark.parametrize("offset", [0, 1, 7, 24])
def test_simd_operations_match_numpy_at_any_alignment(offset):
    rows = np.random.default_rng(offset).uniform(0.5, 2, (3, 24 + SIMD_WIDTH)).astype(np.float32)
    expected, columns = rows.copy(), slice(offset, offset + SIMD_WIDTH)
    left, right = rows[:2, columns]
    selected_values = np.where(left < 1.2, -left / right, np.sqrt(right))
    expected[2, columns] = 2 + selected_values * 1.2 - (1 - left) / 4
    actual_sum = apply_all_operations(rows, offset, 1.2)
    assert actual_sum == pytest.approx(expected[2, columns].sum(), abs=1e-4)
    assert rows == pytest.approx(expected, abs=1e-5)
