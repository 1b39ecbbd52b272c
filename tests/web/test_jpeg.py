import cv2
import numpy as np
import pytest

from streamface.imaging.image_buffer import ImageBuffer
from streamface.web.jpeg import encode_jpeg


@pytest.mark.parametrize(
    ("size", "expected_size"),
    [((64, 48), (64, 48)), ((151, 99), (100, 66)), ((999, 333), (100, 33)), ((3, 900), (1, 100))],
)
def test_encode_jpeg_limits_size_and_preserves_color(size, expected_size):
    width, height = size
    chroma_shape = (height + 1) // 2, (width + 1) // 2
    planes = np.full((height, width), 110), np.full(chroma_shape, 90), np.full(chroma_shape, 170)
    image = ImageBuffer(tuple(map(np.uint8, planes)), "yuv420", full_range=False, bt709=True)
    decoded = cv2.imdecode(np.frombuffer(encode_jpeg(image, 100), np.uint8), cv2.IMREAD_COLOR)
    assert decoded.shape[1::-1] == expected_size
    assert np.abs(decoded.astype(int) - image.bgr()[0, 0]).max() <= 3
