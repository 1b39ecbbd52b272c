"""Whole runs of test plugins. Tests synchronize on events and files, never on elapsed time."""

import signal
from collections import Counter

import psutil
import pytest
import zmq

from streamface.errors import StreamfaceError
from streamface.graph.runtime import frame_queue, hosts, outcome, supervisor, watchdog
from streamface.graph.runtime.worker import _LIVE_CREDITS, _SIDE_BRANCH_CREDITS
from streamface.media.sources import Source
from tests.support.graph import (
    CAMERA_SOURCES,
    FILE_SOURCES,
    filter_events,
    find_workers,
    make_noise_pipeline,
    make_plugin_table,
    run_in_background,
    run_to_end,
    strip_varying_fields,
)
from tests.support.plugins import compute_checksum, make_noise_image
from tests.support.waiting import TIMEOUT_S, wait_until

UNLIMITED_FRAMES = 10**9


@pytest.fixture(autouse=True)
def long_shutdown_timeouts(monkeypatch):
    """On a loaded machine, a worker may need more than the default few seconds to stop."""
    monkeypatch.setattr(supervisor, "_ABORT_TIMEOUT_S", TIMEOUT_S)
    monkeypatch.setattr(supervisor, "_FINAL_RESTART_TIMEOUT_S", TIMEOUT_S)
    monkeypatch.setattr(hosts, "_CLOSE_TIMEOUT_S", TIMEOUT_S)
    monkeypatch.setattr(watchdog, "_SHUTDOWN_TIMEOUT_S", TIMEOUT_S)


@pytest.fixture(autouse=True)
def worker_leak_check():
    yield
    assert not find_workers()


@pytest.fixture
def call_log(tmp_path):
    path = tmp_path / "calls.log"
    path.touch()
    return path


def make_three_worker_pipeline(**source_options):
    source = make_plugin_table("NoiseSource", "a", **source_options)
    return make_noise_pipeline(source, "b", checksum=make_plugin_table("ChecksumStage", "c"))


def make_unlimited_source(worker=None):
    return make_plugin_table("NoiseSource", worker, count=UNLIMITED_FRAMES)


def make_blocking_recorder(worker, call_log, blocking_call, **options):
    return make_plugin_table(
        "CallRecorder",
        worker,
        path=str(call_log),
        blocking_call=blocking_call,
        unblock_path=str(call_log.with_suffix(".unblock")),
        timeout_s=10 * TIMEOUT_S,
        **options,
    )


def unblock_recorder(call_log):
    call_log.with_suffix(".unblock").touch()


def count_track_starts(events):
    return len(filter_events(events, "track", state="start"))


def assert_checksums_match(events, sizes, frame_count):
    actual = [pose["faces"][0]["extra"]["crc"] for pose in filter_events(events, "pose")]
    assert actual == [
        compute_checksum(make_noise_image(index, *sizes[index % len(sizes)]))
        for index in range(frame_count)
    ]


def test_run_gives_the_same_events_in_every_placement():
    sizes = [(65, 49), (640, 360), (17, 9), (1280, 720)]
    pipeline = make_three_worker_pipeline(count=120, sizes=sizes)
    events = run_to_end(pipeline)
    assert_checksums_match(events, sizes, 120)
    expected = strip_varying_fields(events)
    pipeline = pipeline.with_single_worker()
    assert strip_varying_fields(run_to_end(pipeline)) == expected
    pipeline.stages["track"]["worker"] = "between two threads of the supervisor"
    assert strip_varying_fields(run_to_end(pipeline)) == expected


def test_run_uses_tcp_if_ipc_is_unavailable(monkeypatch):
    monkeypatch.setattr(zmq, "has", lambda _: False)
    assert len(filter_events(run_to_end(make_noise_pipeline(tracker="b")), "pose")) == 40


@pytest.mark.system
def test_run_transfers_large_images_intact():
    sizes = [(3840, 2160), (8000, 6000), (3840, 2160)]
    assert_checksums_match(run_to_end(make_three_worker_pipeline(count=6, sizes=sizes)), sizes, 6)


def test_run_opens_files_sequentially_and_sends_all_frames_to_side_branches(call_log):
    recorder = make_plugin_table("CallRecorder", "side", path=str(call_log), side_branch=True)
    sources = [Source(f"clip{index}", "", "video") for index in range(100)]
    pipeline = make_noise_pipeline(make_plugin_table("NoiseSource", count=2), recorder=recorder)
    run_to_end(pipeline, sources)
    calls = ["open", "online", "frame 0", "frame 1", "ended", "track_ended 1", "close succeeded"]
    expected = [f"{source.name} {call}" for source in sources for call in calls]
    assert call_log.read_text().splitlines() == expected


def test_run_splits_sources_among_replicas_and_applies_per_source_options():
    checksum = make_plugin_table("ChecksumStage", label="default")
    pipeline = make_noise_pipeline(make_plugin_table("NoiseSource", "a"), "b", checksum=checksum)
    pipeline.workers = {"a": {"replicas": 2}, "b": {"replicas": 3}}
    pipeline.set_option("s1.checksum.label", "override")
    sources = [Source(f"s{index}", "", "video") for index in range(4)]
    events = filter_events(run_to_end(pipeline, sources), "checksum")
    for source in sources:
        indices = [event["frame"] for event in events if event["source"] == source.name]
        assert indices == list(range(40))
    assert {event["source"] for event in events if event["label"] == "override"} == {"s1"}
    assert sorted(Counter(event["pid"] for event in events).values()) == [40, 40, 80]


@pytest.mark.parametrize("worker", ["main", pytest.param("own", marks=pytest.mark.system)])
@pytest.mark.parametrize(
    ("fault", "timeout_s", "expected_message"),
    [
        ("raise", TIMEOUT_S, r"'faulty' failed on frame 5 of clip: ValueError: .*py, line \d+"),
        ("hang", 1, "'faulty' hangs"),
        ("hang_in_open", 0.1, "'faulty' hangs: .* starting"),
        ("raise_in_open", TIMEOUT_S, "^The licence has expired.$"),
    ],
)
def test_run_names_a_failing_stage_and_closes_the_others_as_failed(
    call_log, worker, fault, timeout_s, expected_message
):
    pipeline = make_noise_pipeline(
        recorder=make_plugin_table("CallRecorder", path=str(call_log)),
        faulty=make_plugin_table("FaultInjector", worker, fault=fault, timeout_s=timeout_s),
    )
    with pytest.raises(StreamfaceError, match=expected_message):
        run_to_end(pipeline)
    assert call_log.read_text().endswith("clip close failed\n")


@pytest.mark.system
@pytest.mark.parametrize("blocking_call", ["open", "frame"])
def test_stop_waits_for_a_stage_that_starts_slowly(call_log, blocking_call, monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "_SHUTDOWN_TIMEOUT_S", 1)
    monkeypatch.setattr(watchdog, "_WARNING_DELAY_S", 2)
    pipeline = make_noise_pipeline(recorder=make_blocking_recorder("main", call_log, blocking_call))
    with run_in_background(pipeline, FILE_SOURCES) as (run, events):
        wait_until(lambda: blocking_call in call_log.read_text())
        caplog.clear()
        run.stop()
        wait_until(lambda: "'recorder' has spent 2 s" in caplog.text)
        monkeypatch.setattr(watchdog, "_SHUTDOWN_TIMEOUT_S", TIMEOUT_S)
        unblock_recorder(call_log)
        wait_until(lambda: filter_events(events, "stream", state="ended", reason="interrupted"))
        wait_until(lambda: call_log.read_text().endswith("clip close succeeded\n"))


@pytest.mark.parametrize("side_branch", [False, True])
def test_file_run_fails_if_a_worker_dies(side_branch):
    faulty = make_plugin_table(
        "FaultInjector", "w", fault="kill", first_index=39, side_branch=side_branch
    )
    with pytest.raises(StreamfaceError, match=r"'w' \(faulty\) was killed by signal 9"):
        run_to_end(make_noise_pipeline(faulty=faulty))


@pytest.mark.system
def test_live_run_fails_after_three_restarts_of_a_raising_stage(caplog):
    faulty = make_plugin_table("FaultInjector", "w", fault="raise")
    with pytest.raises(StreamfaceError, match="'faulty' failed"):
        run_to_end(make_noise_pipeline(make_unlimited_source(), faulty=faulty), CAMERA_SOURCES)
    assert caplog.text.count("Restarting it") == 3


def test_run_fails_on_a_field_of_the_wrong_type():
    faulty = make_plugin_table("FaultInjector", "w", fault="wrong_type")
    with pytest.raises(StreamfaceError, match=r"wrong type.*faces\[0\].yaw"):
        run_to_end(make_noise_pipeline(faulty=faulty))


@pytest.mark.system
def test_live_run_restarts_a_frozen_worker(monkeypatch, caplog):
    with run_in_background(make_noise_pipeline(make_unlimited_source("a"))) as (run, events):
        wait_until(lambda: count_track_starts(events) == 1)
        wait_until(lambda: run._shared_state.get_heartbeat((0, 0))[2])
        find_workers()["a"].suspend()
        with monkeypatch.context() as patch:
            patch.setattr(watchdog, "_FREEZE_TIMEOUT_S", 1)
            wait_until(lambda: "worker of noise has been frozen" in caplog.text)
        wait_until(lambda: count_track_starts(events) >= 2)


def test_run_warns_once_if_a_stage_emits_after_the_events_stage(caplog):
    faulty = make_plugin_table("FaultInjector", fault="emit", side_branch=True)
    run_to_end(make_noise_pipeline(faulty=faulty))
    assert caplog.text.count("that 'faulty' emits are not published") == 1


@pytest.mark.system
def test_live_run_continues_after_each_worker_is_killed(call_log):
    pipeline = make_three_worker_pipeline(count=UNLIMITED_FRAMES)
    pipeline.stages["recorder"] = make_plugin_table(
        "CallRecorder", "side", path=str(call_log), side_branch=True
    )
    kills = [*((worker, signal.SIGKILL) for worker in "abc"), ("b", signal.SIGTERM)]
    with run_in_background(pipeline) as (_, events):
        wait_until(lambda: "frame" in call_log.read_text())
        for expected_count, (worker, signal_number) in enumerate(kills, 2):
            find_workers()[worker].send_signal(signal_number)
            wait_until(lambda count=expected_count: count_track_starts(events) == count)
        find_workers()["side"].kill()
        wait_until(lambda: "frame" in "".join(call_log.read_text().split("open")[2:]))

    transitions = [(event["state"], event["track"]) for event in filter_events(events, "track")]
    track_ids = [track_id for _, track_id in transitions[::2]]
    assert len(set(track_ids)) == 5
    assert transitions == [(state, track) for track in track_ids for state in ("start", "end")]
    poses = filter_events(events, "pose")
    assert [pose["seq"] for pose in poses] == list(range(len(poses)))
    assert [pose["frame"] for pose in poses] == sorted({pose["frame"] for pose in poses})
    times_s = [event["t"] for event in events if event["t"] is not None]
    assert times_s == sorted(times_s)
    assert events[-1]["state"] == "ended"


def test_live_run_drops_old_frames_behind_a_blocked_stage(call_log, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(outcome, "_OVERLOAD_CHECK_INTERVAL_S", 0)
    source = make_plugin_table("NoiseSource", count=100, fps=1e6, marker_directory=str(tmp_path))
    pipeline = make_noise_pipeline(source, recorder=make_blocking_recorder("w", call_log, "frame"))
    cameras = [Source(f"camera{index}", "", "camera") for index in range(4)]
    with run_in_background(pipeline, cameras) as (run, events):
        wait_until(lambda: all((tmp_path / camera.name).exists() for camera in cameras))
        unblock_recorder(call_log)
        wait_until(lambda: len(filter_events(events, "stream", state="ended")) == len(cameras))
    for name, source_outcome in run.outcome.sources.items():
        assert source_outcome.frame_count <= _LIVE_CREDITS + frame_queue.MAX_FRAMES
        assert source_outcome.frame_count + source_outcome.dropped_count == 100
        assert filter_events(events, "pose", source=name)[-1]["frame"] == 99
    assert "cannot keep up" in caplog.text


@pytest.mark.parametrize("worker", ["main", "side"])
def test_blocked_side_branch_skips_live_frames_without_delaying_events(call_log, worker):
    recorder = make_blocking_recorder(worker, call_log, "frame", side_branch=True)
    pipeline = make_noise_pipeline(make_unlimited_source(), recorder=recorder)
    with run_in_background(pipeline) as (run, events):
        wait_until(lambda: len(filter_events(events, "pose")) > 20)
        run.stop()
        wait_until(lambda: filter_events(events, "stream", state="ended"))
        unblock_recorder(call_log)
    calls = call_log.read_text().splitlines()
    assert sum("frame" in call for call in calls) == _SIDE_BRANCH_CREDITS
    assert calls[-3:] == ["camera ended", "camera track_ended 1", "camera close succeeded"]


def test_run_with_a_camera_drops_no_frame_of_a_file():
    pipeline = make_noise_pipeline(make_unlimited_source(), "b")
    pipeline.set_option("clip.noise.count", 200)
    with run_in_background(pipeline, CAMERA_SOURCES + FILE_SOURCES) as (_, events):
        wait_until(lambda: filter_events(events, "stream", source="clip", state="ended"))
        wait_until(lambda: filter_events(events, "pose", source="camera"))
    indices = [pose["frame"] for pose in filter_events(events, "pose", source="clip")]
    assert indices == list(range(200))


def test_run_continues_with_other_sources_after_one_fails():
    pipeline = make_noise_pipeline()
    pipeline.set_option("invalid.noise.sizes", [])
    sources = [Source("invalid", "", "video"), Source("valid", "", "video")]
    run_outcome = supervisor.Run(pipeline, sources).execute()
    assert "ZeroDivisionError" in run_outcome.failed_sources["invalid"]
    valid_source = run_outcome.sources["valid"]
    assert (valid_source.state, valid_source.frame_count) == ("ended", 40)


def test_worker_drops_and_counts_malformed_messages(caplog, tmp_path_factory, monkeypatch):
    temporary_directory = tmp_path_factory.mktemp("t")  # Short, for the socket's path.
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    with run_in_background(make_noise_pipeline(make_unlimited_source(), "b")) as (_, events):
        wait_until(lambda: filter_events(events, "pose"))
        with zmq.Context() as context, context.socket(zmq.PUSH) as sender:
            sender.connect(f"ipc://{next(temporary_directory.glob('streamface-*/1'))}")
            for payload in (b"", b"\xc1", b"\x91\x91\x81\xa6source\xa1?", b"\x91" * 100_000):
                sender.send(payload)
            wait_until(lambda: "malformed message (4 so far)" in caplog.text)
        event_count = len(events)
        wait_until(lambda: len(events) > event_count + 5)
    assert not filter_events(events, "stream", state="offline")


def test_run_leaks_no_descriptor_or_thread():
    process = psutil.Process()
    pipeline = make_noise_pipeline(tracker="b")
    run_to_end(pipeline)
    fd_count, thread_count = process.num_fds(), process.num_threads()
    run_to_end(pipeline)
    for _ in range(20):
        run_to_end(pipeline.with_single_worker())
    wait_until(lambda: process.num_fds() <= fd_count and process.num_threads() <= thread_count)
