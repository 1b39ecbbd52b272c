"""A run and a `streamface worker`, on loopback and in two network namespaces."""

import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from streamface.errors import StreamfaceError, UsageError
from streamface.system.keys import create_keys, read_key_pair
from tests.support.graph import (
    filter_events,
    make_noise_pipeline,
    make_plugin_table,
    read_events,
    run_cli,
    run_in_background,
    run_to_end,
    start_cli,
    strip_varying_fields,
    write_pipeline,
    write_test_pattern_clip,
)
from tests.support.waiting import wait_until

CAMERA = "lavfi:testsrc=size=160x120:rate=30"
SERVER_ENDPOINT = "tcp://10.77.0.2:7400"


@pytest.fixture(autouse=True)
def key_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("run", "worker", "unauthorized"):
        create_keys(Path(name))


@contextmanager
def start_worker(endpoint="tcp://127.0.0.1:*", prefix=()):
    options = ["--bind", endpoint, "--key=worker.key_secret", "--allow=run.key"]
    with start_cli("worker", *options, prefix=prefix) as process:
        yield process.stderr.readline().removeprefix("Listening on ").strip()


def make_worker_table(address, key="run"):
    return {"address": address, "key": f"{key}.key_secret", "worker_key": "worker.key"}


def test_secret_key_file_is_private_and_never_overwritten():
    key_pair = read_key_pair("run.key_secret")
    assert Path("run.key_secret").stat().st_mode & 0o777 == 0o600
    assert run_cli("keys", "run").returncode == 2
    assert read_key_pair("run.key_secret") == key_pair
    with pytest.raises(UsageError, match="contains no secret key"):
        read_key_pair("run.key")


def test_remote_worker_matches_local_events_reports_errors_and_checks_keys():
    pipeline = make_noise_pipeline(
        tracker="remote", checksum=make_plugin_table("ChecksumStage", "main")
    )
    expected = strip_varying_fields(run_to_end(pipeline.with_single_worker()))
    with start_worker() as address:
        pipeline.workers["remote"] = make_worker_table(address)
        assert strip_varying_fields(run_to_end(pipeline)) == expected
        pipeline.stages["faulty"] = make_plugin_table("FaultInjector", "remote", fault="raise")
        with pytest.raises(StreamfaceError, match=f"at {address}: The stage 'faulty' failed"):
            run_to_end(pipeline)
        pipeline.workers["remote"] = make_worker_table(address, "unauthorized")
        with pytest.raises(StreamfaceError, match="refused our key"):
            run_to_end(pipeline)


@pytest.mark.system
def test_live_run_continues_after_a_server_restart_and_stops_without_a_server():
    pipeline = make_noise_pipeline(make_plugin_table("NoiseSource", count=10**9), tracker="remote")
    with ExitStack() as first_server:
        address = first_server.enter_context(start_worker())
        pipeline.workers["remote"] = make_worker_table(address)
        with run_in_background(pipeline) as (_, events):
            wait_until(lambda: filter_events(events, "pose"))
            first_server.close()
            wait_until(lambda: filter_events(events, "track", state="end"))
            with start_worker(address):
                wait_until(lambda: len(filter_events(events, "track", state="start")) == 2)
            wait_until(lambda: len(filter_events(events, "track", state="end")) == 2)
    assert len({event["track"] for event in filter_events(events, "track")}) == 2
    assert events[-1]["state"] == "ended"


class NamespacePair:
    """Two network namespaces that are connected only to each other. They need no privilege."""

    def __init__(self, stack, find_program):
        self._stack, self._nsenter, self._ip = stack, find_program("nsenter"), find_program("ip")
        unshare = find_program("unshare")
        client_pid = self._create_namespace([unshare, "--map-root-user", "--net"])
        self.client_prefix = self._build_enter_command(client_pid)
        server_pid = self._create_namespace([*self.client_prefix, unshare, "--net"])
        self.server_prefix = self._build_enter_command(server_pid)
        self.run_ip(
            self.client_prefix, f"link add client type veth peer name server netns {server_pid}"
        )
        for host_number, (namespace, link) in enumerate(
            [(self.client_prefix, "client"), (self.server_prefix, "server")], 1
        ):
            self.run_ip(namespace, f"address add 10.77.0.{host_number}/24 dev {link}")
            self.run_ip(namespace, f"link set {link} up")

    def run_ip(self, namespace, command):
        subprocess.run([*namespace, self._ip, *command.split()], check=True)

    def _create_namespace(self, prefix):
        process = self._stack.enter_context(subprocess.Popen([*prefix, "sleep", "600"]))
        self._stack.callback(process.kill)
        wait_until(lambda: psutil.Process(process.pid).name() == "sleep")
        return process.pid

    def _build_enter_command(self, pid):
        return [self._nsenter, f"--target={pid}", "--user", "--net", "--preserve-credentials"]


@pytest.fixture
def namespaces(find_program):
    with ExitStack() as stack:
        namespaces = NamespacePair(stack, find_program)
        stack.enter_context(start_worker(SERVER_ENDPOINT, namespaces.server_prefix))
        yield namespaces


def make_remote_options(key="run"):
    return [
        f"--set=workers.faces.{name}={value}"
        for name, value in make_worker_table(SERVER_ENDPOINT, key).items()
    ]


def find_line(text, stream):
    return next(line for line in stream if text in line)


@pytest.mark.system
def test_file_run_loses_no_frame_during_a_network_outage(namespaces):
    write_test_pattern_clip(Path("clip.mp4"), frame_count=120)
    write_pipeline(
        Path("p.toml"), slow=make_plugin_table("CallRecorder", path="calls.log", delay_s=0.01)
    )
    arguments = ["run", "clip.mp4", "--pipeline=p.toml"]
    with start_cli(
        *arguments, "--events=remote.jsonl", *make_remote_options(), prefix=namespaces.client_prefix
    ) as process:
        wait_until(
            lambda: Path("calls.log").exists() and "frame 9" in Path("calls.log").read_text()
        )
        namespaces.run_ip(namespaces.server_prefix, "link set server down")
        find_line("Lost the connection", process.stderr)
        namespaces.run_ip(namespaces.server_prefix, "link set server up")
        assert process.wait(60) == 0
    assert Path("calls.log").read_text().count("frame") == 120
    assert run_cli(*arguments, "--events=local.jsonl").returncode == 0
    local_events, remote_events = (
        strip_varying_fields(read_events(Path(f"{name}.jsonl"))) for name in ("local", "remote")
    )
    assert remote_events == local_events

    with start_cli(
        *arguments, *make_remote_options("unauthorized"), prefix=namespaces.client_prefix
    ) as process:
        assert process.wait(60) == 1
        assert "refused our key" in process.stderr.read()


@pytest.mark.system
def test_camera_is_offline_during_a_network_outage_and_recovers(namespaces):
    path = Path("e.jsonl")
    options = [
        "--pipeline",
        write_pipeline(Path("p.toml")),
        "--events",
        path,
        *make_remote_options(),
    ]
    with start_cli("run", CAMERA, *options, prefix=namespaces.client_prefix) as process:
        wait_until(lambda: filter_events(read_events(path), "pose"))
        namespaces.run_ip(namespaces.server_prefix, "link set server down")
        wait_until(lambda: filter_events(read_events(path), "stream", state="offline"))
        namespaces.run_ip(namespaces.server_prefix, "link set server up")
        wait_until(lambda: len(filter_events(read_events(path), "track", state="start")) == 2)
        process.terminate()
        assert process.wait(60) == 0
    assert [event["state"] for event in filter_events(read_events(path), "track")] == [
        "start",
        "end",
    ] * 2
