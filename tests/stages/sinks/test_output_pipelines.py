"""The built-in pipelines that each enable an output."""

import csv
import json
import socket
import struct

import pytest

from streamface import subscribe
from streamface.events.schema import to_dict
from streamface.graph.planning.pipeline import load_pipeline
from streamface.graph.planning.plan import plan_pipeline
from streamface.media.sources import Source
from streamface.pose.angles import Pose
from tests.support.events import is_end_event, receive_until, run_cli_checked
from tests.support.waiting import TIMEOUT_S


def get_stage_names(name):
    plan = plan_pipeline(load_pipeline(name), [Source("clip", "clip.mp4", "video")])
    return {step.name for step in plan.steps}


@pytest.mark.parametrize(
    ("name", "expected_added"),
    [
        ("live", {"show"}),
        ("csv", {"csv"}),
        ("report", {"report"}),
        ("opentrack", {"opentrack"}),
        ("home-assistant", {"mqtt"}),
        ("metrics", {"metrics"}),
        ("blur", {"overlay", "video"}),
        ("blur-strangers", {"overlay", "video"}),
    ],
)
def test_output_pipeline_adds_only_its_stages(name, expected_added):
    assert get_stage_names(name) - get_stage_names("default") == expected_added


@pytest.mark.system
@pytest.mark.usefixtures("runtime_directory")
def test_outputs_of_one_run_are_consistent(shared_data, tmp_path):
    clip = shared_data / "video" / "grid_a1.mpg"
    with socket.socket(type=socket.SOCK_DGRAM) as receiver, subscribe(max_lag_s=1e6) as events:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(TIMEOUT_S)
        options = ["--pipeline", "report", "--csv", "{source}.csv", "--events", "-"]
        options += ["--set", f"opentrack.port={receiver.getsockname()[1]}"]
        result = run_cli_checked("run", f"clip={clip}", *options, cwd=tmp_path)
        received_events = [
            to_dict(event)
            for event in receive_until(events, is_end_event)
            if event.type != "present"
        ]
        first_packet = struct.unpack("<6d", receiver.recv(100))

    assert received_events == [json.loads(line) for line in result.stdout.splitlines()]
    faces = [
        face for event in received_events if event["type"] == "pose" for face in event["faces"]
    ]
    with (tmp_path / "clip.csv").open(newline="") as csv_file:
        yaws = [float(row["yaw"]) for row in csv.DictReader(csv_file) if row["success"] == "1"]
    assert len(yaws) >= 70 and yaws == [face["yaw"] for face in faces]
    first_pose = Pose(faces[0]["yaw"], faces[0]["pitch"], faces[0]["roll"])
    expected_yaw = first_pose.to_camera_axes(faces[0]["position"]).yaw
    assert first_packet[3] == pytest.approx(expected_yaw, abs=0.01)
    report = (tmp_path / "clip.html").read_text("utf-8")
    assert report.count("<h3") == len({face["track"] for face in faces})
