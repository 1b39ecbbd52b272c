import cv2
import pytest

import streamface
from tests.support.scenes import HeadPlacement, render_scene


@pytest.mark.parametrize(("max_faces", "expected_warning_count"), [(1, 1), (3, 0)])
def test_track_stage_warns_once_when_max_faces_is_reached(
    tmp_path, caplog, max_faces, expected_warning_count
):
    image = render_scene(HeadPlacement(0, x=160), HeadPlacement(1, x=480))
    for name in ("a.png", "b.png"):
        cv2.imwrite(str(tmp_path / name), image)
    events = streamface.analyze(tmp_path, pipeline="single", options={"track.max_faces": max_faces})
    face_counts = [len(event.faces) for event in events if event.type == "pose"]
    assert face_counts == [min(max_faces, 2)] * 2
    assert caplog.text.count(f"track.max_faces={max_faces} was reached") == expected_warning_count
