import cv2
import numpy as np

from streamface.imaging.image_buffer import ImageBuffer


def test_image_buffer_converts_limited_range_yuv_for_whole_image_and_crop():
    y, x = np.mgrid[:48, :64]
    expected = np.dstack([40 + 2 * x, 60 + 3 * y, 220 - x - y]).astype(np.uint8)
    packed_planes = cv2.cvtColor(expected, cv2.COLOR_BGR2YUV_I420)
    planes = packed_planes[:48], *packed_planes[48:].reshape(2, 24, 32)
    image = ImageBuffer(planes, "yuv420", full_range=False)
    assert cv2.absdiff(image.bgr(), expected).max() <= 5
    crop = image.warp_bgr(np.array([[1.0, 0, 20], [0, 1, 10]]), (30, 20))
    assert cv2.absdiff(crop, expected[10:30, 20:50]).max() <= 5
