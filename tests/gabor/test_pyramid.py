import cv2
import numpy as np
import pytest

from streamface.gabor.pyramid import build_pyramid
from streamface.jit.decorators import jit_compile

build_pyramid_compiled = jit_compile(build_pyramid)


@pytest.mark.parametrize("side", [32, 128])
def test_build_pyramid_matches_opencv(side):
    crop = np.random.default_rng(side).integers(0, 256, (side, side), np.uint8)
    expected = crop.astype(np.float32)
    for level in build_pyramid_compiled(crop):
        assert np.abs(level[:-1] - expected).max() < 1e-3
        assert np.isfinite(level[-1]).all()
        expected = cv2.pyrDown(expected)
