import numpy as np
import pytest

import streamface
from streamface import demo


@pytest.fixture(scope="module")
def faces_by_frame():
    """Each frame's faces, sorted from left to right."""
    events = streamface.analyze(demo.CLIP_PATH, pipeline="single")
    frames = [
        sorted(event.faces, key=lambda face: face.box[0])
        for event in events
        if event.type == "pose"
    ]
    assert [len(faces) for faces in frames] == [2] * 200
    return frames


def test_pose_angles_match_ground_truth(faces_by_frame):
    actual = np.array(
        [[(face.yaw, face.pitch, face.roll) for face in faces] for faces in faces_by_frame]
    )
    expected = np.load(demo.GROUND_TRUTH_PATH)["angles"]
    assert np.abs(actual - expected).mean() < 3.5
    for axis in range(3):
        assert np.corrcoef(actual[..., axis].ravel(), expected[..., axis].ravel())[0, 1] > 0.85


def test_pose_position_matches_ground_truth_up_to_scale(faces_by_frame):
    actual = np.array([[face.position for face in faces] for faces in faces_by_frame])
    expected = np.load(demo.GROUND_TRUTH_PATH)["position"]
    # Both faces are smaller than average, and a single camera cannot separate size from depth.
    scales = np.mean(expected[..., 2:] / actual[..., 2:], axis=0)
    assert scales == pytest.approx(1, abs=0.2)
    assert np.mean(np.linalg.norm(actual * scales - expected, axis=2) / expected[..., 2]) < 0.04


def test_pose_distance_grows_with_narrower_field_of_view(faces_by_frame):
    options = {"pose.fov_deg": 30, "capture.end_s": 0.1}
    events = list(streamface.analyze(demo.CLIP_PATH, pipeline="single", options=options))
    first_face = min(
        next(event for event in events if event.type == "pose").faces, key=lambda face: face.box[0]
    )
    assert first_face.position[2] / faces_by_frame[0][0].position[2] == pytest.approx(
        2.155, abs=0.01
    )
    assert first_face.yaw == faces_by_frame[0][0].yaw
