"""The default endpoint where `ipc://` cannot be used: loopback TCP, with a key for each run."""

import os
import stat
import sys
from contextlib import closing

import pytest
import zmq
from zmq.utils.monitor import recv_monitor_message

from streamface import subscribe
from streamface.events.publisher import Publisher
from streamface.system import keys
from streamface.system.runtime_directory import ensure_runtime_directory
from tests.support.events import FrameFactory, find_free_port, is_end_event, receive_until


@pytest.fixture(params=["no ipc", "long path"])
def directory(request, runtime_directory, tmp_path, monkeypatch):
    if request.param == "no ipc":
        monkeypatch.setattr(zmq, "has", lambda capability: capability != "ipc")
    else:
        monkeypatch.setenv("STREAMFACE_RUNTIME_DIR", str(tmp_path / ("long" * 30)))
    return ensure_runtime_directory()


def test_subscriber_receives_the_first_event_and_no_file_remains(directory):
    expected = FrameFactory().make_status("ended").events
    with subscribe(types=["stream", "stats"]) as events, closing(Publisher()) as publisher:
        assert publisher.endpoint.startswith("tcp://127.0.0.1:")
        publisher.send(expected)
        assert receive_until(events, is_end_event) == expected
    assert os.listdir(directory) == []


def test_subscriber_finds_the_key_of_an_explicit_endpoint(directory):
    with closing(Publisher()) as publisher, subscribe(publisher.endpoint) as events:
        publisher.send(FrameFactory().make_status("online").events)
        assert receive_until(events, lambda event: event.type == "present")[-1].state == "online"


@pytest.mark.parametrize("has_public_key", [False, True])
def test_publisher_rejects_a_client_without_the_secret_key(directory, has_public_key):
    with closing(Publisher()) as publisher, zmq.Context() as context:
        (key_file,) = directory.glob("*.key_secret")
        if sys.platform != "win32":
            assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
        failure_events = (
            zmq.EVENT_HANDSHAKE_FAILED_AUTH
            | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
            | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        )
        with (
            context.socket(zmq.SUB) as client,
            client.get_monitor_socket(failure_events | zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor,
        ):
            client.linger = 0
            if has_public_key:
                keys.secure_client(client, zmq.curve_keypair(), keys.read_public_key(key_file))
            client.connect(publisher.endpoint)
            event = recv_monitor_message(monitor)["event"]
            client.disable_monitor()
        assert event & failure_events


def test_publisher_removes_only_the_files_of_dead_runs(directory):
    with closing(Publisher()) as publisher:
        (directory / "1-a.tcp").write_text(f"tcp://127.0.0.1:{find_free_port()}")
        keys.create_shared_key(directory / "1-a.key_secret")
        for path in directory.iterdir():
            os.utime(path, (0, 0))
        Publisher().close()
        assert set(directory.iterdir()) == set(publisher.files)
