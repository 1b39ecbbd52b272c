import numpy as np
import pytest

from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.oversampling import crop_oversampled

IDENTITY = np.eye(2, 3)
NOISE = np.random.default_rng(0).integers(0, 256, (24, 36, 3), np.uint8)


@pytest.mark.parametrize("oversampling", [1, 2, 3])
def test_crop_oversampled_averages_blocks_of_samples(oversampling):
    width, height = 36 // oversampling, 24 // oversampling
    expected = NOISE.reshape(height, oversampling, width, oversampling, 3).mean((1, 3))
    bgr = crop_oversampled(ImageBuffer.from_array(NOISE), IDENTITY, (width, height), oversampling)
    assert bgr.dtype == np.uint8
    assert bgr == pytest.approx(expected, abs=0.51)
    float_crop = crop_oversampled(NOISE, IDENTITY, (width, height), oversampling, dtype=np.float32)
    assert float_crop == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("border_value", "expected"), [(None, 200), (0, 0), (64, 64)])
def test_crop_oversampled_fills_outside_with_border_value_or_edge(border_value, expected):
    image, outside_transform = np.full((8, 8), 200, np.uint8), np.array([[1.0, 0, 50], [0, 1, 0]])
    assert (crop_oversampled(image, outside_transform, (4, 4), 2, border_value) == expected).all()
