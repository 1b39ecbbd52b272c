import queue
import socket
import threading
import time
from contextlib import contextmanager
from itertools import pairwise
from urllib.parse import quote

import pytest

from streamface.frame import Frame, SourceStatus
from streamface.media import live
from tests.support.clips import capture_frames, make_indexed_image, open_capture, read_image_index
from tools.camera_server import HOST, MjpegServer, RtspServer, encode_loop, find_free_port

PASSWORD = "p@ss w/rd#1%?é"


def make_images(size=(128, 96)):
    return [make_indexed_image(index, size) for index in range(15)]


class RecordCollector:
    def __init__(self):
        self.record_queue = queue.Queue()
        self.records = []

    def wait_for_record(self, state=None, **fields):
        """Return the next status with `state`, or the next frame if None, that has `fields`."""
        deadline = time.monotonic() + 30
        while True:
            record = self.record_queue.get(timeout=max(0, deadline - time.monotonic()))
            self.records.append(record)
            actual_state = record.state if isinstance(record, SourceStatus) else None
            if actual_state == state and all(
                getattr(record, name) == value for name, value in fields.items()
            ):
                return record
            assert actual_state not in ("failed", "ended"), record.reason


@contextmanager
def capture_in_thread(url, **options):
    """Capture in a thread. On exit, assert the invariants of every live source."""
    stage, collector = open_capture(url, **options), RecordCollector()
    thread = threading.Thread(
        target=lambda: [collector.record_queue.put(record) for record in stage.read_frames()],
        daemon=True,
    )
    thread.start()
    try:
        yield collector
    finally:
        stage.interrupt()
    collector.wait_for_record("ended", reason="interrupted")
    frames = [record for record in collector.records if isinstance(record, Frame)]
    assert [frame.index for frame in frames] == list(range(len(frames)))
    assert all(a.t < b.t for a, b in pairwise(frames))
    reasons = [
        str(record.reason) for record in collector.records if isinstance(record, SourceStatus)
    ]
    assert not any("w/rd" in reason or "w%2Frd" in reason for reason in reasons)


@pytest.fixture
def server(find_program):
    find_program("mediamtx")
    with RtspServer("first.last", PASSWORD) as server:
        yield server


@pytest.mark.system
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_rtsp_reconnects_after_restart_at_another_resolution(server, codec):
    unencoded_url = f"rtsp://first.last:{PASSWORD}@{HOST}:{server.port}/door"
    with capture_in_thread(unencoded_url) as collector:
        with server.publish_loop("door", encode_loop(make_images(), 15, codec)):
            collector.wait_for_record("online")
            indices = [
                read_image_index(collector.wait_for_record(width=128).image.gray) for _ in range(5)
            ]
            assert [(b - a) % 15 for a, b in pairwise(indices)] == [1] * 4
            server.kill()
            offline_status = collector.wait_for_record("offline")
        server.start()
        with server.publish_loop("door", encode_loop(make_images((192, 128)), 15, codec)):
            collector.wait_for_record("online")
            resumed_frame = collector.wait_for_record(width=192)
    assert resumed_frame.index == offline_status.index + 1
    assert resumed_frame.t - offline_status.t >= resumed_frame.wall - offline_status.wall - 0.1


@pytest.mark.system
def test_stalled_rtsp_goes_offline_and_recovers(server):
    with (
        server.publish_loop("door", encode_loop(make_images(), 15)) as publisher,
        capture_in_thread(server.get_url("door"), silence_s=1.5) as collector,
    ):
        collector.wait_for_record("online")
        publisher.is_silent = True
        assert "sent no frame" in collector.wait_for_record("offline").reason
        publisher.is_silent = False
        collector.wait_for_record("online")


@pytest.mark.system
def test_wrong_rtsp_password_fails_and_is_redacted(server):
    with server.publish_loop("door", encode_loop(make_images(), 15)):
        url = f"rtsp://first.last:hunter2@{HOST}:{server.port}/door"
        statuses = list(open_capture(url, silence_s=30).read_frames())
    assert [status.state for status in statuses] == ["failed"]
    assert "password" in statuses[0].reason
    assert "hunter2" not in statuses[0].reason


@pytest.mark.parametrize(
    ("password", "password_in_url"),
    [
        (PASSWORD, PASSWORD),
        (PASSWORD, quote(PASSWORD, safe="")),
        (PASSWORD, "${CAMERA_PASSWORD}"),
        ("a%41+:b", "a%41+:b"),
        ("a%41+b", "${CAMERA_PASSWORD}"),
    ],
)
def test_mjpeg_accepts_literal_encoded_and_variable_passwords(
    password, password_in_url, monkeypatch
):
    monkeypatch.setenv("CAMERA_PASSWORD", password)
    with (
        MjpegServer(make_images(), 50, f"a.b:{password}") as camera,
        capture_in_thread(camera.get_url(f"a.b:{password_in_url}")) as collector,
    ):
        assert collector.wait_for_record().width == 128


def test_wrong_mjpeg_password_fails():
    with MjpegServer(make_images(), credentials="me:right") as camera:
        _, status = capture_frames(camera.get_url("me:hunter2"), silence_s=30)
    assert status.state == "failed"
    assert "password" in status.reason
    assert "hunter2" not in status.reason


def test_revoked_password_is_reported_and_retried(monkeypatch):
    monkeypatch.setattr(live, "AUTHENTICATION_RETRY_DELAY_S", 0.1)
    with (
        MjpegServer(make_images(), 50, "me:one") as camera,
        capture_in_thread(camera.get_url("me:one")) as collector,
    ):
        collector.wait_for_record()
        camera.credentials, camera.frames_per_connection = "me:two", 3
        collector.wait_for_record("offline")
        assert "password" in collector.wait_for_record("offline").reason
        camera.credentials = "me:one"
        collector.wait_for_record("online")


def test_mjpeg_uses_arrival_times_and_recovers_from_resize_and_stall():
    with (
        MjpegServer(make_images(), 5) as camera,
        capture_in_thread(camera.get_url(), silence_s=1) as collector,
    ):
        first_frame, last_frame = collector.wait_for_record(), collector.wait_for_record(index=4)
        assert last_frame.t - first_frame.t == pytest.approx(
            last_frame.wall - first_frame.wall, abs=0.25
        )
        camera.fps = 50
        camera.set_images(make_images((64, 48)))
        collector.wait_for_record(width=64)
        camera.is_silent = True
        collector.wait_for_record("offline")
        camera.is_silent = False
        collector.wait_for_record("online")


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_unresponsive_camera_is_reported_offline(scheme):
    with socket.create_server((HOST, 0)) as listener:
        url = f"{scheme}://me:{PASSWORD}@{HOST}:{listener.getsockname()[1]}/x"
        with capture_in_thread(url, silence_s=0.3) as collector:
            status = collector.wait_for_record("offline")
    assert (status.index, status.t) == (None, None)
    assert "sent no frame" in status.reason


def test_refused_connection_is_reported_offline():
    with capture_in_thread(f"rtsp://me:{PASSWORD}@{HOST}:{find_free_port()}/x") as collector:
        assert "refused" in collector.wait_for_record("offline").reason


def test_unknown_protocol_fails():
    _, status = capture_frames(f"rstp://me:hunter2@{HOST}:{find_free_port()}/x")
    assert status.state == "failed"
    assert "protocol" in status.reason
    assert "hunter2" not in status.reason


def test_lavfi_source_yields_live_frames_at_its_frame_rate():
    frames, status = capture_frames("lavfi:testsrc2=size=160x120:rate=20", end_s=0.3)
    assert [frame.t for frame in frames] == pytest.approx([0, 0.05, 0.1, 0.15, 0.2, 0.25])
    assert all(frame.live and frame.width == 160 for frame in frames)
    assert status.state == "ended"


def test_missing_camera_fails():
    _, status = capture_frames("987")
    assert status.state == "failed"
    assert "streamface devices" in status.reason


def test_end_s_is_reached_while_offline():
    with MjpegServer(make_images(), 50) as camera:
        records = open_capture(camera.get_url(), end_s=1, silence_s=0.5).read_frames()
        next(record for record in records if isinstance(record, Frame))
        camera.is_silent = True
        *_, status = records
    assert (status.state, status.reason) == ("ended", None)
