import json
import subprocess
import sys

import pytest

from streamface import demo
from streamface.errors import UsageError
from streamface.media.files import read_clip
from streamface.stages.capture import CaptureStage
from tests.support.clips import capture_frames, make_indexed_image, open_capture, write_clip
from tools.camera_server import MjpegServer, RtspServer, encode_loop


def run_with_events(*arguments):
    command = [sys.executable, "-m", "streamface", "run", *map(str, arguments), "--events", "-"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    return result, [json.loads(line) for line in result.stdout.splitlines()]


def test_capture_reports_interrupted_file_as_ended(tmp_path):
    stage = open_capture(write_clip(tmp_path / "a.mp4"))
    frames = stage.read_frames()
    assert [next(frames).state, next(frames).index] == ["online", 0]
    stage.interrupt()
    assert [(status.state, status.reason, status.index) for status in frames] == [
        ("ended", "interrupted", 0)
    ]


def test_capture_rejects_end_before_start():
    with pytest.raises(UsageError, match="not after"):
        CaptureStage(start_s=5, end_s=2).enabled()


@pytest.mark.system
def test_run_of_time_range_outputs_pose_and_image_for_each_frame(tmp_path):
    result, events = run_with_events(
        demo.CLIP_PATH, "--start", 1, "--end", 1.4, "--out", tmp_path / "o.mp4"
    )
    assert result.returncode == 0, result.stderr
    assert [event["frame"] for event in events if event["type"] == "pose"] == list(range(25, 35))
    frames, _ = capture_frames(tmp_path / "o.mp4")
    assert (len(frames), frames[0].width) == (10, next(read_clip(demo.CLIP_PATH))[1].width)


@pytest.mark.system
def test_failed_camera_does_not_stop_others_or_leak_password(find_program):
    find_program("mediamtx")
    images = [make_indexed_image(index) for index in range(15)]
    with (
        RtspServer(password="hunter2#") as server,
        server.publish_loop("door", encode_loop(images, 15)),
        MjpegServer(images, credentials="me:right") as camera,
    ):
        sources = [f"good={server.get_url('door')}", f"bad={camera.get_url('me:hunter3@')}"]
        result, events = run_with_events(*sources, "--end", 2, "--set", "capture.silence_s=20")
    states = {event["source"]: event["state"] for event in events if event["type"] == "stream"}
    assert (result.returncode, states) == (1, {"good": "ended", "bad": "failed"})
    assert any(event["type"] == "pose" and event["source"] == "good" for event in events)
    assert "password" in result.stderr
    assert "hunter" not in result.stdout + result.stderr
