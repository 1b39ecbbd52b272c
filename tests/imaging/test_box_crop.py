import numpy as np
import pytest

from streamface.imaging.box_crop import crop_box


@pytest.mark.parametrize("side", [5, 24, 100])
def test_crop_box_samples_at_pixel_centres(side):
    ramp = np.tile(np.arange(200, dtype=np.float32), (200, 1))
    expected_row = 30 + (np.arange(12) + 0.5) * side / 12
    assert crop_box(ramp, (30, 50, side, side), (12, 8))[3] == pytest.approx(expected_row, abs=0.05)
