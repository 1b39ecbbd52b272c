"""Tests on a real two-node Ray cluster on loopback, including node failure."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from unittest import mock

import psutil
import pytest

from streamface import demo
from streamface.media.files import read_clip
from tests.support.batch import (
    BATCH_COMMAND,
    read_comparable_events,
    read_summary,
    run_batch,
    start_batch,
    wait_while_running,
)
from tests.support.clips import write_clip
from tests.support.recognition import read_portrait
from tools.camera_server import MjpegServer, find_free_port
from tools.shared import MODELS

pytestmark = pytest.mark.system

# With cluster support disabled, Ray binds to loopback instead of detecting a public address.
LOOPBACK_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

PLUGIN = """
import os, pathlib, time
import ray, streamface

class AttemptRecorder(streamface.Stage):
    \"""Creates a file for each attempt at a source, and blocks on the node `stall_on`.\"""
    directory: str = ""
    stall_on: str = ""

    def open(self):
        self.node = ray.get_runtime_context().get_node_id()

    def process(self, frame):
        if frame.faces and not hasattr(self, "marker"):
            self.marker = pathlib.Path(self.directory, f"{frame.source} {self.node} {os.getpid()}")
            self.marker.touch()
            time.sleep(600 if self.node == self.stall_on else 0)
"""


@pytest.fixture(scope="module")
def cluster():
    # With gRPC's fork support enabled, a process forked by Ray's client server can crash at start.
    variables = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "GRPC_ENABLE_FORK_SUPPORT": "0"}
    variables["STREAMFACE_MODELS"] = str(MODELS)
    with mock.patch.dict(os.environ, LOOPBACK_ENVIRONMENT | variables):
        pytest.importorskip("ray")
        from ray._private.node import Node
        from ray.cluster_utils import Cluster

        # The API server queries cloud metadata services, even with usage statistics disabled.
        with mock.patch.object(Node, "start_api_server"):
            head_node_options = {"num_cpus": 1, "include_dashboard": False, "no_monitor": True}
            head_node_options["ray_client_server_port"] = find_free_port()
            cluster = Cluster(initialize_head=True, head_node_args=head_node_options)
        assert cluster.address.startswith("127.0.0.1:")
        cluster.client_address = f"ray://127.0.0.1:{head_node_options['ray_client_server_port']}"
        yield cluster
        cluster.shutdown()


@pytest.fixture
def attempt_recorder(tmp_path):
    """The arguments that add the plugin, and a function that lists the attempts on a node."""
    (tmp_path / "attempts").mkdir()
    (tmp_path / "recorder.py").write_text(PLUGIN)
    (tmp_path / "p.toml").write_text(
        'extends = "default"\n[stages.recorder]\nuse = "recorder.py:AttemptRecorder"\n'
        f"directory = '{tmp_path / 'attempts'}'\ntimeout_s = 600"
    )

    def list_attempts(node_id="*"):
        return [path.name.split() for path in (tmp_path / "attempts").glob(f"* {node_id} *")]

    return ["--pipeline", tmp_path / "p.toml"], list_attempts


def kill_node(cluster, node, attempts):
    cluster.remove_node(node, allow_graceful=False)
    for *_, pid in attempts:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(int(pid)).kill()


def test_cluster_results_equal_local_results_after_a_node_failure(
    cluster, attempt_recorder, tmp_path
):
    arguments, list_attempts = attempt_recorder
    node = cluster.add_node(num_cpus=1)
    (tmp_path / "in").mkdir()
    for index in range(6):
        shutil.copy(
            [demo.CLIP_PATH, demo.ENROLMENT_CLIP_PATH][index % 2], tmp_path / f"in/{index}.mp4"
        )
    common_arguments = [tmp_path / "in", "--set", "capture.end_s=1"]
    assert run_batch(*common_arguments, "-o", tmp_path / "local", "-j", 1).returncode == 0

    arguments += ["--ray", cluster.address, "--set", f"recorder.stall_on={node.node_id}"]
    with start_batch(*common_arguments, "-o", tmp_path / "ray", *arguments) as process:
        try:
            lost_attempts = wait_while_running(lambda: list_attempts(node.node_id), process)
            kill_node(cluster, node, lost_attempts)
            stderr = process.communicate(timeout=240)[1]
        finally:
            process.kill()
    assert process.returncode == 0, stderr
    assert sorted(name for name, *_ in list_attempts()) == sorted([*"012345", lost_attempts[0][0]])
    assert read_summary(tmp_path / "ray") == read_summary(tmp_path / "local")
    assert sorted(os.listdir(tmp_path / "ray")) == sorted(os.listdir(tmp_path / "local"))
    for row in read_summary(tmp_path / "ray"):
        assert int(row["frames_with_faces"]) > 0
        assert read_comparable_events(tmp_path / "ray" / row["events"]) == read_comparable_events(
            tmp_path / "local" / row["events"]
        )


def test_camera_restarts_on_the_surviving_node_with_increasing_indices(
    cluster, attempt_recorder, tmp_path
):
    arguments, list_attempts = attempt_recorder
    node = cluster.add_node(num_cpus=1)
    images = [image.bgr() for _, image in islice(read_clip(demo.ENROLMENT_CLIP_PATH), 1)]
    names = ["a", "b"]

    def list_started_tracks(name):
        path = tmp_path / f"out/{name}.jsonl"
        events = read_comparable_events(path) if path.exists() else []
        return [
            event["track"]
            for event in events
            if event["type"] == "track" and event["state"] == "start"
        ]

    with MjpegServer(images, 5) as camera:
        arguments += [f"{name}={camera.get_url()}" for name in names]
        with start_batch(*arguments, "--ray", cluster.address, "-o", tmp_path / "out") as process:
            try:
                wait_while_running(lambda: all(map(list_started_tracks, names)), process)
                lost_attempts = list_attempts(node.node_id)
                assert 0 < len(lost_attempts) < len(names)
                kill_node(cluster, node, lost_attempts)
                moved_source = lost_attempts[0][0]
                wait_while_running(lambda: max(list_started_tracks(moved_source)) >= 10**9, process)
                process.send_signal(signal.SIGTERM)
                stderr = process.communicate(timeout=120)[1]
            finally:
                process.kill()
    assert process.returncode == 0, stderr
    assert stderr.count("Publishing events on") == 1
    moved_events = read_comparable_events(tmp_path / f"out/{moved_source}.jsonl")
    states = [event["state"] for event in moved_events if event["type"] == "stream"]
    assert [state for state in states if state != "offline"][-3:] == ["online", "online", "ended"]
    assert "offline" in states
    poses = [event for event in moved_events if event["type"] == "pose"]
    assert [pose["seq"] for pose in poses] == list(range(len(poses)))
    assert all(
        earlier["frame"] < later["frame"] and earlier["t"] < later["t"]
        for earlier, later in pairwise(poses)
    )
    ended_tracks = [
        event["track"]
        for event in moved_events
        if event["type"] == "track" and event["state"] == "end"
    ]
    assert sorted(ended_tracks) == sorted(set(list_started_tracks(moved_source)))


def test_cameras_on_a_cluster_share_person_ids(cluster, shared_models, tmp_path):
    def list_person_ids(name):
        path = tmp_path / f"{name}.jsonl"
        events = read_comparable_events(path) if path.exists() else []
        return [event["person"] for event in events if event["type"] == "identity"]

    with MjpegServer([read_portrait(0)], 5) as first, MjpegServer([read_portrait(1)], 5) as second:
        cameras = [f"a={first.get_url()}", f"b={first.get_url()}", f"c={second.get_url()}"]
        options = ["--with", "people", "--ray", cluster.address, "-o", tmp_path]
        with start_batch(*cameras, *options) as process:
            try:
                wait_while_running(lambda: all(map(list_person_ids, "abc")), process)
                process.send_signal(signal.SIGTERM)
                process.communicate(timeout=120)
            finally:
                process.kill()
    assert list_person_ids("a") == list_person_ids("b") != list_person_ids("c")


@pytest.fixture
def short_batch(tmp_path, monkeypatch):
    """The arguments of a batch of one short clip, without face stages."""
    monkeypatch.chdir(tmp_path)
    write_clip("clip.mp4", 3)
    Path("capture.toml").write_text("[stages.capture]")
    return ["clip.mp4", "--pipeline", "capture.toml", "-o", "out"]


def test_batch_runs_through_the_ray_client(cluster, short_batch):
    process = run_batch(*short_batch, "--ray", cluster.client_address)
    assert process.returncode == 0, process.stderr
    assert [row["frames"] for row in read_summary(Path("out"))] == ["3"]


def test_job_has_no_command_line_and_no_upload_under_uv_run(cluster, short_batch, find_program):
    uv_run = [find_program("uv"), "run", "--no-project", "--offline", "--python", sys.executable]
    secret_option = ["--set", "mqtt.username=hunter2", "--set", "mqtt.enabled=false"]
    command = [*uv_run, *BATCH_COMMAND, *short_batch, *secret_option, "--ray", cluster.address]
    subprocess.run(command, check=True, timeout=240)
    jobs = str(cluster.head_node.get_gcs_client().get_all_job_info())
    assert "streamface batch" in jobs
    assert "hunter2" not in jobs
    assert "working_dir" not in jobs


@pytest.mark.parametrize(
    ("address_name", "variables"),
    [
        ("address", {"RAY_AUTH_TOKEN": "wrong"}),
        ("address", {"RAY_AUTH_TOKEN": ""}),
        ("address", {"RAY_AUTH_MODE": "disabled"}),
        ("client_address", {"RAY_AUTH_TOKEN": "wrong"}),
    ],
)
def test_authentication_error_names_the_token(cluster, short_batch, address_name, variables):
    environment = os.environ | variables | {"HOME": os.getcwd()}
    process = run_batch(*short_batch, "--ray", getattr(cluster, address_name), env=environment)
    assert process.returncode == 1
    assert "ray get-auth-token" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr


def test_ray_version_mismatch_names_the_versions(cluster, short_batch):
    script = "import ray, streamface.cli; ray.__version__ = '1.2.3'; streamface.cli.main()"
    command = [sys.executable, "-c", script, "batch", *short_batch, "--ray", cluster.address]
    process = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1), process.stderr
    assert "Version mismatch" in process.stderr
    assert "Ray: 1.2.3" in process.stderr


def test_batch_reports_an_unreachable_cluster(tmp_path):
    pytest.importorskip("ray")
    process = run_batch(demo.CLIP_PATH, "--ray", f"127.0.0.1:{find_free_port()}", "-o", tmp_path)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "Cannot connect to a Ray cluster" in process.stderr
