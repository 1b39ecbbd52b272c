"""The real V4L2 demuxer, against a mock of /dev/video77 that is preloaded into the command."""

import json
import os
import subprocess
import sys

import cv2
import pytest

from streamface import demo
from streamface.media.files import read_clip

pytestmark = pytest.mark.system

FORMATS = ["YUYV", "YU12", "MJPG"]


@pytest.fixture(scope="module")
def run_webcam(shared_data, find_program, tmp_path_factory):
    directory = tmp_path_factory.mktemp("webcam")
    library, mock = directory / "camera.so", shared_data.parent / "mocks/v4l2_camera.c"
    subprocess.run(
        [find_program("cc"), "-shared", "-fPIC", "-o", library, mock, "-ldl"], check=True
    )
    image = cv2.resize(next(read_clip(demo.CLIP_PATH))[1].bgr(), (640, 480))
    (directory / "MJPG").write_bytes(cv2.imencode(".jpg", image)[1])
    (directory / "YU12").write_bytes(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420))
    (directory / "YUYV").write_bytes(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_YUYV))

    def run_command(pixel_format, *arguments, **variables):
        variables |= {"LD_PRELOAD": library, "CAM_LOG": 1, "CAM_FMT": pixel_format}
        variables["CAM_FILE"] = directory / pixel_format
        process = subprocess.run(
            [sys.executable, "-m", "streamface", "run", "77", *arguments, "--events", "-"],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert process.returncode == 0, process.stderr
        assert "QBUF after close" not in process.stderr
        assert "restart" not in process.stdout + process.stderr
        return [json.loads(line) for line in process.stdout.splitlines()], process.stderr

    return run_command


def get_states(events, source="77"):
    return [
        event["state"]
        for event in events
        if event["type"] == "stream" and event["source"] == source
    ]


def test_stalled_webcam_goes_offline_and_recovers(run_webcam):
    events, log = run_webcam("YUYV", "--end", "4", "--set", "capture.silence_s=0.7", CAM_STALL=5)
    states = get_states(events)
    assert (states[:3], states[-1]) == (["online", "offline", "online"], "ended")
    assert "sent no frame" in log


def test_unplugged_webcam_does_not_affect_other_cameras_or_end_time(run_webcam):
    other_source = "other=lavfi:testsrc2=size=160x120:rate=10"
    events, _ = run_webcam("YU12", other_source, "--end", "3", CAM_UNPLUG=15, CAM_TIMES=25)
    assert get_states(events)[:3] == ["online", "offline", "online"]
    assert get_states(events, "other") == ["online", "ended"]
    assert max(event["t"] for event in events if event["type"] == "pose") < 3


@pytest.mark.parametrize("pixel_format", FORMATS)
def test_damaged_frame_keeps_the_connection_and_the_track(run_webcam, pixel_format):
    events, log = run_webcam(pixel_format, "--end", "2", CAM_BAD=15)
    assert get_states(events) == ["online", "ended"]
    assert log.count("[cam] open") == 1
    poses = [event for event in events if event["type"] == "pose"]
    assert poses[-1]["frame"] > 15
    tracks = {face["track"] for pose in poses for face in pose["faces"]}
    assert tracks
    assert tracks == {face["track"] for face in poses[-1]["faces"]}
