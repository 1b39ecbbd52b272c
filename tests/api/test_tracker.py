import os
import subprocess
import sys

import numpy as np
import pytest

import streamface
from streamface import demo
from streamface.media.files import read_clip


def collect_demo_poses(**arguments):
    events = streamface.analyze(demo.CLIP_PATH, **arguments)
    return [event for event in events if event.type == "pose"]


def get_angles(face):
    return face.yaw, face.pitch, face.roll


def test_tracker_matches_pipeline_in_ids_landmarks_angles_and_position():
    tracker = streamface.Tracker(fov_deg=75, min_face_px=40)
    poses = collect_demo_poses(options={"pose.fov_deg": 75, "detect.min_face_px": 40})
    for (t, image), pose in zip(read_clip(demo.CLIP_PATH), poses, strict=True):
        faces = tracker.update(image.gray, t)
        assert [face.track for face in faces] == [face.track for face in pose.faces] == [0, 1]
        for actual, expected in zip(faces, pose.faces, strict=True):
            # The tolerances are the rounding steps of the event fields.
            np.testing.assert_allclose(actual.landmarks, expected.landmarks, rtol=0, atol=0.01)
            assert get_angles(actual) == pytest.approx(get_angles(expected), abs=0.01)
            assert actual.position == pytest.approx(expected.position, abs=0.1)


def test_tracker_angles_on_bgr_frames_match_ground_truth():
    tracker, angles = streamface.Tracker(), []
    for t, image in read_clip(demo.CLIP_PATH):
        faces = sorted(tracker.update(image.bgr(), t), key=lambda face: face.box[0])
        angles.append([get_angles(face) for face in faces])
    assert np.abs(angles - np.load(demo.GROUND_TRUTH_PATH)["angles"]).mean() < 5


@pytest.mark.parametrize(
    "image",
    [None, np.zeros((4, 4, 4), np.uint8), np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8)],
)
def test_tracker_rejects_invalid_image(image):
    with pytest.raises(ValueError, match="image must be uint8"):
        streamface.Tracker().update(image, 0)


@pytest.mark.parametrize(("parameter", "value"), [("fov_deg", 180), ("min_face_px", -1)])
def test_tracker_rejects_parameter_out_of_range(parameter, value):
    with pytest.raises(ValueError, match=f"{parameter} must be .*, not {value}"):
        streamface.Tracker(**{parameter: value})


def test_tracker_rejects_decreasing_time():
    tracker, image = streamface.Tracker(), np.zeros((48, 64, 3), np.uint8)
    tracker.update(image[:, ::-1, ::-1], 1)
    with pytest.raises(ValueError, match="never decrease"):
        tracker.update(image, 0.5)


def test_analyze_without_track_stage_reports_only_boxes():
    options = {f"{stage}.enabled": False for stage in ("track", "pose")}
    poses = collect_demo_poses(pipeline="single", options=options)
    assert np.mean([len(pose.faces) == 2 for pose in poses]) > 0.9
    faces = [face for pose in poses for face in pose.faces]
    assert {(face.track, face.landmarks, face.yaw) for face in faces} == {(None,) * 3}


def test_analyze_with_yunet_pipeline_tracks_both_faces(shared_models):
    poses = collect_demo_poses(pipeline="yunet")
    assert {face.track for pose in poses for face in pose.faces} == {0, 1}
    assert np.mean([len(pose.faces) == 2 for pose in poses]) > 0.95


def test_tracker_writes_nothing_to_home_directory(tmp_path):
    script = "import numpy, streamface; streamface.Tracker().update(numpy.eye(99, dtype='B'), 0)"
    environment = {
        name: value
        for name, value in os.environ.items()
        if name != "CI" and not name.startswith(("ORT_", "XDG_"))
    }
    environment["HOME"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not list(tmp_path.iterdir())
