import numpy as np
import pytest

from streamface.face_shape import load_face_shape
from streamface.imaging.roi import (
    Roi,
    compute_landmark_roi,
    crop_roi,
    map_crop_to_image,
    map_image_to_crop,
)

CROP_POINTS = 0.6 * load_face_shape().mean_mm + [64, 64, 0]


def make_random_roi(seed):
    rng = np.random.default_rng(seed)
    return Roi(*rng.uniform(50, 500, 3), rng.uniform(-3, 3))


@pytest.mark.parametrize("seed", range(8))
def test_map_image_to_crop_inverts_map_crop_to_image(seed):
    roi, actual = make_random_roi(seed), np.zeros((3, 68))
    map_image_to_crop(map_crop_to_image(CROP_POINTS.T, roi, 128), roi, 128, actual)
    assert actual == pytest.approx(CROP_POINTS.T)


@pytest.mark.parametrize("seed", range(8))
def test_compute_landmark_roi_is_equivariant_to_similarity_transforms(seed):
    roi, original = make_random_roi(seed), compute_landmark_roi(CROP_POINTS)
    actual = compute_landmark_roi(map_crop_to_image(CROP_POINTS.T, roi, 128))
    assert actual.angle_rad == pytest.approx(roi.angle_rad)
    assert actual.side == pytest.approx(original.side * roi.side / 128)
    assert actual[:2] == pytest.approx(roi.get_crop_transform(128) @ [original.x, original.y, 1])


@pytest.mark.parametrize("side", [16, 64])
def test_crop_roi_samples_pixel_centres_with_and_without_oversampling(side):
    ramp = np.tile(np.arange(200, dtype=np.float32), (200, 1))
    expected_row = 100 + (np.arange(16) - 7.5) * side / 16
    assert crop_roi(ramp, Roi(100, 100, side), 16)[3] == pytest.approx(expected_row, abs=0.05)
