from types import SimpleNamespace

import pytest

from streamface.frame import Frame, SourceStatus
from streamface.graph.runtime.frame_queue import FrameQueue


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr("streamface.graph.runtime.frame_queue.monotonic", lambda: clock.now_s)
    return clock


def drain_queue(frame_queue):
    return [frame_queue.pop() for _ in range(len(frame_queue))]


def test_frame_queue_buffers_a_burst():
    frame_queue = FrameQueue()
    for index in range(4):
        frame_queue.put(Frame("a", index, live=True))
    actual = [(frame.index, frame.dropped) for frame in drain_queue(frame_queue)]
    assert actual == [(index, 0) for index in range(4)]


def test_frame_queue_keeps_statuses_and_the_newest_frame_under_overload(clock):
    frame_queue = FrameQueue()
    frame_queue.put(SourceStatus("a", "online", live=True))
    for index in range(20):
        clock.now_s += 1 / 30
        frame_queue.put(Frame("a", index, live=True, scene_cut=index == 2))
    status, frame = drain_queue(frame_queue)
    assert (status.state, frame.index, frame.dropped, frame.scene_cut) == ("online", 19, 19, True)


def test_frame_queue_never_drops_frames_of_a_file(clock):
    frame_queue = FrameQueue()
    for index in range(20):
        clock.now_s += 1
        frame_queue.put(Frame("a", index))
    frame_queue.drop_live_frames()
    assert len(drain_queue(frame_queue)) == 20
