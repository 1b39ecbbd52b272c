import cv2
import numpy as np
import pytest

from streamface.detection.verification import create_face, find_faces, verify_proposals
from streamface.imaging.roi import Roi
from tests.support.scenes import HeadPlacement, render_head, render_scene
from tools.evaluate import aflw

LEFT_ROI, RIGHT_ROI, BACKGROUND_ROI = Roi(160, 180, 130), Roi(480, 180, 130), Roi(320, 50, 60)


@pytest.fixture
def two_face_image():
    return render_scene(HeadPlacement(0, x=160), HeadPlacement(1, x=480))


@pytest.mark.parametrize("roll_deg", [-45, 0, 45])
@pytest.mark.parametrize("scale", [0.25, 1, 3.2])
def test_find_faces_locates_face_across_scales_and_rolls(roll_deg, scale):
    (face,) = find_faces(render_head(roll_deg=roll_deg, scale=scale))
    assert face.landmarks.mean(0) == pytest.approx([320, 180], abs=8 * scale)


@pytest.mark.parametrize("gain", [0.12, 1.7])
def test_find_faces_detects_underexposed_and_overexposed_faces(gain):
    assert len(find_faces(cv2.convertScaleAbs(render_head(), alpha=gain))) == 1


@pytest.mark.system
def test_find_faces_meets_recall_and_landmark_error_on_aflw2000(shared_data):
    scores = aflw.score_samples()
    assert scores["all"][0] >= 0.97
    assert scores["over 60"][0] >= 0.85
    assert scores["0-30"][1] <= 0.035
    assert scores["over 60"][1] <= 0.065


def test_verify_proposals_skips_occupied_and_duplicate_rois_and_reports_rejections(two_face_image):
    rois = [LEFT_ROI, BACKGROUND_ROI, RIGHT_ROI, RIGHT_ROI]
    (measurement,), rejected_rois = verify_proposals(two_face_image, rois, [LEFT_ROI], 0.8, 10)
    assert measurement.points[:, 0].mean() == pytest.approx(480, abs=8)
    assert rejected_rois == [BACKGROUND_ROI]


@pytest.mark.parametrize("max_faces", [0, 1, 2])
def test_verify_proposals_stops_at_max_faces(two_face_image, max_faces):
    measurements, _ = verify_proposals(two_face_image, [LEFT_ROI, RIGHT_ROI], [], 0.8, max_faces)
    assert len(measurements) == max_faces


def test_create_face_bounds_all_points_and_marks_outside_points_invisible():
    points = np.full((68, 3), 10.0)
    points[:2, :2] = [-4, 10], [30, 25]
    face = create_face(points, np.ones(68, bool), 0.9, (20, 40), None)
    assert face.box == (-4, 10, 34, 15)
    assert np.flatnonzero(~face.visible).tolist() == [0, 1]


def test_find_faces_detects_small_face_in_large_photo():
    photo = cv2.copyMakeBorder(render_head(scale=0.25), 1000, 640, 1000, 1360, cv2.BORDER_REPLICATE)
    (face,) = find_faces(photo)
    assert face.landmarks.mean(0) == pytest.approx([1320, 1180], abs=3)


@pytest.mark.parametrize(("name", "min_face_count"), [("group_12mp", 24), ("crowd_144", 140)])
def test_find_faces_detects_groups_with_default_settings(shared_data, name, min_face_count):
    photo = cv2.imread(str(shared_data / f"reported/{name}.jpg"), cv2.IMREAD_GRAYSCALE)
    assert len(find_faces(photo)) >= min_face_count
