import cv2
import numpy as np
import pytest

from streamface.face_shape import load_face_shape
from streamface.imaging.alignment import crop_aligned_face
from streamface.imaging.image_buffer import ImageBuffer

LANDMARKS = 0.6 * load_face_shape().mean_mm[:, :2] + 100


@pytest.mark.parametrize(("roll_deg", "scale"), [(30, 1), (0, 3), (-70, 2)])
def test_crop_aligned_face_is_invariant_to_roll_and_scale(roll_deg, scale):
    y, x = np.mgrid[:200, :200]
    image = (128 + 60 * np.sin(x / 7) + 60 * np.cos(y / 9)).astype(np.uint8)
    transform = cv2.getRotationMatrix2D((100, 100), roll_deg, scale)
    transform[:, 2] += 300
    transformed_image = ImageBuffer.from_array(cv2.warpAffine(image, transform, (800, 800)))
    actual = crop_aligned_face(transformed_image, LANDMARKS @ transform[:, :2].T + transform[:, 2])
    expected = crop_aligned_face(ImageBuffer.from_array(image), LANDMARKS)
    assert actual.shape == (112, 112, 3)
    assert cv2.absdiff(actual, expected).mean() < 1
