"""Publishers and subscribers, over real sockets."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import msgpack
import pytest
import zmq

from streamface import subscribe
from streamface.errors import StreamfaceError, UsageError
from streamface.events import publisher as publisher_module
from streamface.events import schema
from streamface.events.publisher import Publisher
from streamface.events.subscriber import Gap
from streamface.system.keys import create_keys
from tests.support.events import (
    FrameFactory,
    find_free_port,
    is_end_event,
    make_face,
    make_identity,
    make_track_start,
    receive_until,
)
from tests.support.waiting import TIMEOUT_S, wait_until

pytestmark = pytest.mark.usefixtures("runtime_directory")
ANY_PORT = "tcp://127.0.0.1:*"


def publish_run(source="door", frame_count=20, endpoint=None):
    """Publish the events of a complete run without pacing, and return them."""
    factory = FrameFactory(source)
    records = [
        factory.make_status("online"),
        factory.make_frame(make_face(), emit=[make_track_start(1), make_identity(1, "Ada")]),
    ]
    records += [factory.make_frame(make_face(name="Ada")) for _ in range(frame_count - 1)] + [
        factory.make_status("ended")
    ]
    events = [event for record in records for event in record.events]
    with closing(Publisher(endpoint)) as publisher:
        publisher.send(events)
    return events


def exclude_present_events(events):
    return [event for event in events if event.type != "present"]


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(0)


def test_waiting_subscriber_receives_every_event_of_short_runs(runtime_directory):
    with subscribe() as events:
        for _ in range(5):
            sent_events = publish_run()
            assert exclude_present_events(receive_until(events, is_end_event)) == sent_events
        assert events.missed == 0
    assert os.listdir(runtime_directory) == []


def test_publisher_removes_stale_files_and_does_not_wait_without_subscribers(
    runtime_directory, monkeypatch
):
    marker, stale_socket = (
        Path(runtime_directory, "1-a.waiting"),
        Path(runtime_directory, "2-b.sock"),
    )
    marker.touch()
    with socket.socket(socket.AF_UNIX) as closed_socket:
        closed_socket.bind(str(stale_socket))
    for path in (marker, stale_socket):
        os.utime(path, (0, 0))
    monkeypatch.setattr(publisher_module.time, "sleep", lambda _: pytest.fail("waited"))
    monkeypatch.setattr(publisher_module, "encode_msgpack", lambda _: pytest.fail("encoded"))
    publish_run()
    assert os.listdir(runtime_directory) == []


def test_waiting_zmq_client_receives_frame_0(context, monkeypatch):
    monkeypatch.setattr(publisher_module, "_RECONNECT_DELAY_S", 1.5)  # For a loaded machine.
    endpoint, client = f"tcp://127.0.0.1:{find_free_port()}", context.socket(zmq.SUB)
    client.subscribe(b"pose/")
    client.connect(endpoint)
    publish_run(endpoint=endpoint)
    assert client.poll(TIMEOUT_S * 1000)
    topic, payload = client.recv_multipart()
    assert (topic, msgpack.unpackb(payload)["frame"]) == (b"pose/door/", 0)


def test_subscriber_receives_events_of_concurrent_runs():
    with subscribe(types=["stream"]) as events, closing(Publisher()) as first:
        first.send(FrameFactory("a").make_status("online").events)
        publish_run("b")
        assert sorted(events.get(TIMEOUT_S).source for _ in range(3)) == ["a", "b", "b"]


@pytest.mark.parametrize("types", [None, "stream", ["stream", "identity"]])
def test_subscribe_filters_match_whole_names(types):
    with subscribe(types=types, source="door") as events:
        publish_run("door2")
        sent_events = publish_run("door")
        expected = [event for event in sent_events if types is None or event.type in types]
        assert exclude_present_events(receive_until(events, is_end_event)) == expected


def test_late_subscriber_receives_a_present_event_immediately(monkeypatch):
    monkeypatch.setattr(publisher_module, "PRESENT_INTERVAL_S", 1e6)
    with closing(Publisher()) as publisher:
        publisher.send(
            FrameFactory()
            .make_frame(emit=[make_track_start(1), make_track_start(2), make_identity(2, "Ada")])
            .events
        )
        with subscribe() as first, subscribe() as second:
            for events in (first, second):
                present = events.get(TIMEOUT_S)
                assert (present.type, present.state, present.frame) == ("present", "online", 0)
                assert [(track.track, track.name) for track in present.tracks] == [
                    (1, None),
                    (2, "Ada"),
                ]


def test_publisher_sends_present_events_while_the_source_is_offline(monkeypatch):
    monkeypatch.setattr(publisher_module, "PRESENT_INTERVAL_S", 0.05)
    with subscribe(types=["present"]) as events, closing(Publisher()) as publisher:
        publisher.send(FrameFactory().make_status("offline", "silence").events)
        received_events = [events.get(TIMEOUT_S) for _ in range(3)]
    assert [(event.seq, event.state, event.frame) for event in received_events] == [
        (seq, "offline", None) for seq in range(3)
    ]


def test_stalled_subscriber_misses_only_poses_and_reports_gaps():
    gaps = []
    with (
        subscribe(on_gap=gaps.append, max_lag_s=0) as stalled,
        subscribe(types="stream") as status_subscription,
    ):
        sent_events = publish_run(frame_count=1000)
        receive_until(status_subscription, is_end_event)
        received_events = exclude_present_events(receive_until(stalled, is_end_event))
    missed_count = len(sent_events) - len(received_events)
    assert [event for event in received_events if event.type != "pose"] == [
        event for event in sent_events if event.type != "pose"
    ]
    assert missed_count > 0 and sum(gap.missed for gap in gaps) == stalled.missed == missed_count
    assert gaps[0] == Gap("pose", "door", gaps[0].missed)


def test_idle_client_blocks_neither_the_publisher_nor_other_subscribers(context, monkeypatch):
    monkeypatch.setattr(publisher_module, "_LINGER_MS", 100)
    factory = FrameFactory()
    with subscribe(max_lag_s=1e6) as events, closing(Publisher()) as publisher:
        publisher.send(factory.make_status("online").events)
        idle_client = context.socket(zmq.SUB)
        idle_client.rcvhwm = 1
        idle_client.subscribe(b"")
        idle_client.connect(publisher.endpoint)
        assert idle_client.poll(TIMEOUT_S * 1000)
        face = make_face()
        for _ in range(6):
            for _ in range(1000):
                publisher.send(factory.make_frame(face).events)
            receive_until(
                events, lambda event: event.type == "pose" and event.frame == factory.index
            )
        assert events.missed == 0


def test_subscriber_reconnects_after_a_publisher_restart():
    endpoint = f"tcp://127.0.0.1:{find_free_port()}"
    with subscribe(endpoint, types=["present"]) as events:
        for source in ("before", "after"):
            with closing(Publisher(endpoint)) as publisher:
                publisher.send(FrameFactory(source).make_status("online").events)
                receive_until(events, lambda event, source=source: event.source == source)
        assert events.missed == events.malformed == 0


def test_async_iteration_loses_no_event_after_a_timeout():
    async def read_events():
        async with subscribe() as events:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(events), 0.05)
            task, received_events = asyncio.create_task(asyncio.to_thread(publish_run)), []
            async for event in events:
                received_events.append(event)
                if is_end_event(event):
                    events.close()
            return await task, received_events

    sent_events, received_events = asyncio.run(asyncio.wait_for(read_events(), TIMEOUT_S))
    assert exclude_present_events(received_events) == sent_events


def test_close_from_another_thread_ends_the_iteration():
    events = subscribe()
    threading.Timer(0.05, events.close).start()
    assert list(events) == []


def test_subscribe_imports_no_array_or_video_library():
    code = "import sys, streamface; streamface.subscribe(); print(*sys.modules)"
    loaded_modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "zmq" in loaded_modules
    assert not loaded_modules & {"av", "cv2", "numba", "numpy", "onnxruntime"}


def test_subscriber_drops_and_counts_malformed_and_oversized_messages(context):
    server = context.socket(zmq.XPUB)
    server.rcvtimeo = TIMEOUT_S * 1000
    server.bind(ANY_PORT)
    (event,) = FrameFactory().make_frame().events
    valid_message = [b"pose/door/", schema.encode_msgpack(event)]
    invalid_messages = [
        [b"pose/door/"],
        [*valid_message, b""],
        [b"pose/other/", valid_message[1]],
        [b"pose/door/", b"\xc1"],
        [b"pose/door/", msgpack.packb(schema.to_dict(event) | {"v": 2})],
        [b"nod/door/", msgpack.packb({"type": ["nod"]})],
        [b"nod/door/", b"\x81\xa1a" + b"\x91" * 100_000],
    ]
    with subscribe(server.last_endpoint.decode()) as events:
        wait_until(lambda: server.recv() == b"\x01")
        for message in [
            *invalid_messages,
            valid_message,
            [valid_message[0], bytes(schema.MAX_MESSAGE_BYTES + 1)],
        ]:
            server.send_multipart(message)
        assert events.get(TIMEOUT_S) == event
        wait_until(lambda: server.recv() == b"\x01")
        server.send_multipart(valid_message)
        assert events.get(TIMEOUT_S) == event
        assert events.malformed == len(invalid_messages) + 1


def test_publisher_counts_malformed_messages_and_drops_oversized_events(context):
    factory = FrameFactory()
    with subscribe(types=["blob", "pose"]) as events, closing(Publisher()) as publisher:
        peer = context.socket(zmq.XSUB)
        peer.connect(publisher.endpoint)
        peer.send(b"invalid")
        wait_until(lambda: publisher.malformed_count == 1)
        publisher.send(
            factory.make_frame(emit=[("blob", {"x": "x" * schema.MAX_MESSAGE_BYTES})]).events
        )
        assert events.get(TIMEOUT_S).type == "pose"
        assert publisher.oversized_count == 1


@pytest.mark.parametrize(
    "endpoint", ["tcp://*:5555", "tcp://0.0.0.0:1", "tcp://[::]:1", "tcp://127.0.0.1.invalid:1"]
)
def test_non_loopback_endpoint_requires_keys(endpoint):
    with pytest.raises(UsageError, match="streamface keys"):
        publisher_module._require_local_endpoint(endpoint)


def test_publisher_accepts_only_allowed_keys(tmp_path, caplog):
    (server_public, server_secret), (client_public, client_secret), (_, unauthorized_secret) = (
        create_keys(tmp_path / name) for name in ("server", "client", "unauthorized")
    )
    with closing(Publisher(ANY_PORT, str(server_secret), [str(client_public)])) as publisher:
        publisher.send(FrameFactory().make_status("online").events)
        with subscribe(publisher.endpoint, key=client_secret, server_key=server_public) as events:
            assert events.get(TIMEOUT_S).type == "present"
        with subscribe(publisher.endpoint, key=client_secret, server_key=client_public) as events:
            wait_until(lambda: "server key" in caplog.text)
            assert events.get(0) is None
        for keys in ({"key": unauthorized_secret, "server_key": server_public}, {}):
            with (
                subscribe(publisher.endpoint, **keys) as events,
                pytest.raises(StreamfaceError, match="refused"),
            ):
                events.get(TIMEOUT_S)


def test_publisher_rejects_an_endpoint_in_use(runtime_directory):
    user_file = Path(runtime_directory, "user_file.txt")
    user_file.write_text("original")
    with closing(Publisher()) as ipc_publisher, closing(Publisher(ANY_PORT)) as tcp_publisher:
        for endpoint in (ipc_publisher.endpoint, tcp_publisher.endpoint, f"ipc://{user_file}"):
            with pytest.raises(StreamfaceError, match="in use"):
                Publisher(endpoint)
        assert ipc_publisher.files[0].is_socket()
    assert user_file.read_text() == "original"


@pytest.mark.parametrize("connect", [Publisher, subscribe])
@pytest.mark.parametrize("endpoint", ["5555", "tcp://127.0.0.1", "http://127.0.0.1:1"])
def test_invalid_endpoint_error_includes_an_example(connect, endpoint):
    with pytest.raises(UsageError, match=r"such as tcp://127\.0\.0\.1:5555"):
        connect(endpoint)


def test_runtime_directory_is_reset_to_mode_0700(runtime_directory):
    os.chmod(runtime_directory, 0o777)
    publish_run()
    assert os.stat(runtime_directory).st_mode & 0o777 == 0o700
