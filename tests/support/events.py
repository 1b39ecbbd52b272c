"""Frames and faces for the tests of outputs, and helpers that run stages on them."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np

from streamface.events.builder import EventBuilder
from streamface.frame import Face, Frame, SourceStatus
from streamface.graph.stage import Context
from streamface.imaging.image_buffer import ImageBuffer
from tests.support.waiting import TIMEOUT_S

CLI_COMMAND = [sys.executable, "-m", "streamface"]


def make_face(track=1, **fields):
    landmarks = np.random.default_rng(track).uniform(100, 200, (68, 2)).astype(np.float32)
    defaults = {
        "box": (100.0, 100.0, 100.0, 100.0),
        "score": 0.9,
        "landmarks": landmarks,
        "visible": np.ones(68, bool),
        "yaw": 0.0,
        "pitch": 0.0,
        "roll": 0.0,
        "position": (0.0, 0.0, 600.0),
    }
    return Face(track=track, **(defaults | fields))


class FrameFactory:
    """Makes a source's frames and status messages at 25 fps, with their events."""

    def __init__(self, source="door", live=False):
        self.source, self.live = source, live
        self.index = None
        self.builder = EventBuilder()
        self.image = ImageBuffer.from_array(np.full((240, 320, 3), 128, np.uint8))

    def make_frame(self, *faces, emit=(), **fields):
        self.index = 0 if self.index is None else self.index + 1
        size = {"width": self.image.width, "height": self.image.height, "image": self.image}
        frame = self._make_record(Frame, faces=list(faces), emitted=list(emit), **size, **fields)
        frame.events = self.builder.build_frame_events(frame)
        return frame

    def make_status(self, state, reason=None):
        status = self._make_record(SourceStatus, state=state, reason=reason)
        status.events = self.builder.build_status_events(status)
        return status

    def _make_record(self, record_class, **fields):
        t = None if self.index is None else self.index / 25
        return record_class(
            self.source, index=self.index, t=t, wall=time.time(), live=self.live, **fields
        )


def make_track_start(track):
    return "track", {"state": "start", "track": track, "name": None}


def make_track_end(track):
    return "track", {"state": "end", "track": track, "name": None}


def make_identity(track, name):
    return "identity", {"track": track, "name": name, "similarity": 0.7, "matcher": "sface"}


def open_stage(stage_class, sources=("door",), live=False, provided=(), **options):
    source = "" if stage_class.shared else sources[0]
    context = Context(source=source, sources=sources, live=live, provided=frozenset(provided))
    stage = stage_class(context, **options)
    stage.open()
    return stage


def process_frames(stage, *records):
    for record in records:
        (stage.stream_changed if isinstance(record, SourceStatus) else stage.process)(record)


def process_and_close(stage, *records):
    process_frames(stage, *records)
    stage.close()


def receive_until(subscription, is_last):
    events = []
    while not events or not is_last(events[-1]):
        events.append(subscription.get(TIMEOUT_S))
        assert events[-1] is not None, f"no event arrived within {TIMEOUT_S} s"
    return events


def is_end_event(event):
    return event.type == "stream" and event.state == "ended"


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_process(*command, **options):
    """A process with text pipes. It is terminated on exit, or by a timer if a read hangs."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **pipes, **options) as process:
        kill_timer = threading.Timer(3 * TIMEOUT_S, process.kill)
        kill_timer.start()
        try:
            yield process
        finally:
            process.terminate()
            process.wait()
            kill_timer.cancel()


def run_cli_checked(*arguments, **options):
    command = [*CLI_COMMAND, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=180, **options)
    assert result.returncode == 0, result.stderr
    return result
