"""Runs every program in examples/ against a real pipeline."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamface import subscribe
from streamface.system.runtime_directory import ensure_runtime_directory
from tests.support.events import (
    FrameFactory,
    find_free_port,
    is_end_event,
    make_face,
    receive_until,
    run_cli_checked,
    start_process,
)
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.usefixtures("runtime_directory")

NODDING_PLUGIN = """
import math, streamface

class Nodder(streamface.Stage):
    needs = provides = {"pose"}

    def process(self, frame):
        for face in frame.faces:
            face.yaw, face.pitch = 0.0, 10 * math.sin(4 * math.pi * frame.t)
"""


@pytest.fixture
def clip(shared_data):
    return shared_data / "video" / "grid_a1.mpg"


@pytest.fixture
def install_example(tmp_path, monkeypatch):
    """Install an example package for the processes that the test starts."""

    def install_example(name):
        pytest.importorskip("hatchling")
        offline_options = ["--no-index", "--no-deps", "--no-build-isolation"]
        command = [
            "pip",
            "install",
            *offline_options,
            "--target",
            tmp_path / "site",
            EXAMPLES / name,
        ]
        subprocess.run([sys.executable, "-m", *command], check=True)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)

    return install_example


@pytest.mark.system
def test_python_subscriber_examples_print_identity_and_face_count(clip, tmp_path, shared_models):
    gallery, directory = tmp_path / "people.db", ensure_runtime_directory()
    run_cli_checked("enroll", "Ada", clip.with_name("grid_a2.mpg"), "--gallery", gallery)
    with (
        start_process(sys.executable, EXAMPLES / "greet.py") as greet,
        start_process(sys.executable, EXAMPLES / "headcount_async.py") as headcount,
    ):
        wait_until(lambda: len(list(directory.glob("*.waiting"))) == 2)
        run_cli_checked("run", f"door={clip}", "--gallery", gallery)
        assert greet.stdout.readline() == "Ada is at door\n"
        assert "door: 1 in view\n" in iter(headcount.stdout.readline, "")


@pytest.mark.system
@pytest.mark.parametrize("script_name", ["plain_pyzmq.py", "node/poses.mjs"])
def test_standalone_subscriber_example_prints_the_published_pose(script_name, clip, find_program):
    interpreter = sys.executable if script_name.endswith(".py") else find_program("node")
    if script_name.startswith("node") and not (EXAMPLES / "node" / "node_modules").is_dir():
        pytest.skip("needs `npm install` in examples/node")
    endpoint = f"tcp://127.0.0.1:{find_free_port()}"
    with start_process(interpreter, EXAMPLES / script_name, endpoint) as client:
        # `show.play` limits the run to real time, so a slow-starting client still receives events.
        pacing_options = ["--show", "--set", "show.play=true", "--set", "show.browser=false"]
        run = run_cli_checked("run", clip, "--publish", endpoint, "--events", "-", *pacing_options)
        output_words = client.stdout.readline().split()
    poses = [event for event in map(json.loads, run.stdout.splitlines()) if event["type"] == "pose"]
    (expected_face, *_) = poses[int(output_words[1].rstrip(":"))]["faces"]
    assert (int(output_words[3]), float(output_words[5])) == (
        expected_face["track"],
        pytest.approx(expected_face["yaw"], abs=0.06),
    )


@pytest.mark.system
def test_gestures_example_publishes_events_from_a_separate_worker(install_example, clip, tmp_path):
    install_example("gestures")
    (tmp_path / "nodder.py").write_text(NODDING_PLUGIN)
    pipeline = ["--pipeline", EXAMPLES / "gestures" / "pipeline.toml"]
    assert "plugins" in run_cli_checked("graph", *pipeline).stdout
    with subscribe(types=["gesture", "stream"]) as events:
        run_cli_checked("run", clip, *pipeline, "--set", f"nodder.use={tmp_path}/nodder.py:Nodder")
        gestures = [
            event for event in receive_until(events, is_end_event) if event.type == "gesture"
        ]
    assert len(gestures) >= 2 and {event.kind for event in gestures} == {"nod"}


@pytest.mark.system
def test_cascade_example_replaces_the_detector(install_example, clip):
    pytest.importorskip("skimage")
    install_example("cascade")

    def count_pose_frames(*options):
        pipeline = EXAMPLES / "cascade" / "pipeline.toml"
        run = run_cli_checked("run", clip, "--pipeline", pipeline, "--events", "-", *options)
        events = map(json.loads, run.stdout.splitlines())
        return sum(
            any(face["yaw"] is not None for face in event.get("faces", [])) for event in events
        )

    assert count_pose_frames() >= 60
    assert count_pose_frames("--set", "detect.min_face_px=280") == 0


@pytest.mark.parametrize(
    ("yaw_deg", "pitch_deg", "rate_hz", "expected"),
    [
        (2, 8, 2, {"nod"}),
        (12, 4, 2, {"shake"}),
        (2, 2, 2, set()),
        (40, 0, 0.2, set()),
    ],
)
def test_gestures_stage_detects_only_fast_large_oscillations(yaw_deg, pitch_deg, rate_hz, expected):
    stage = runpy.run_path(EXAMPLES / "gestures" / "streamface_gestures.py")["Gestures"]()
    stage.open()
    frame_factory, kinds = FrameFactory(), set()
    for oscillation in np.sin(2 * np.pi * rate_hz * np.arange(150) / 25):
        stage.process(
            frame := frame_factory.make_frame(
                make_face(yaw=yaw_deg * oscillation, pitch=pitch_deg * oscillation)
            )
        )
        kinds |= {fields["kind"] for _, fields in frame.emitted}
    assert kinds == expected
