"""Small stages that exercise the graph without loading a model."""

import os
import signal
import time
import zlib
from pathlib import Path
from typing import Literal

import numpy as np

import streamface
from streamface.frame import SourceStatus
from streamface.graph.stage import SourceStage
from streamface.imaging.image_buffer import ImageBuffer

HANG_DURATION_S = 120


class NoiseSource(SourceStage):
    """Yields seeded images, cycling through `sizes`. As a live source, it is paced at `fps`."""

    provides = {"image"}
    count: int = 40
    fps: float = 50.0
    sizes: list[tuple[int, int]] = [(65, 49)]
    marker_directory: Path | None = None
    """After its last frame, the stage creates a file here, named after its source."""

    def read_frames(self):
        name = self.context.source
        yield SourceStatus(name, "online")
        start_s = time.monotonic()
        for index in range(self.count):
            if self.context.live:
                time.sleep(max(0, start_s + index / self.fps - time.monotonic()))
            width, height = self.sizes[index % len(self.sizes)]
            image = make_noise_image(index, width, height)
            yield streamface.Frame(name, index, index / self.fps, time.time(), width, height, image)
        if self.marker_directory:
            (self.marker_directory / name).touch()


def make_noise_image(seed, width, height):
    row = np.random.default_rng(seed).integers(0, 256, width + 7, np.uint8)
    luma = np.add.outer(np.arange(height).astype(np.uint8), row)[:, :width]  # Padded rows.
    return ImageBuffer((luma, luma[::2, ::2], ~luma[::2, ::2]), "yuv420")


def compute_checksum(image):
    return zlib.crc32(b"".join(plane.tobytes() for plane in image.planes))


class SingleFaceTracker(streamface.Stage):
    """Reports one face for as long as the source is online."""

    needs = {"image"}
    provides = {"boxes", "landmarks"}
    gray_only = True

    def open(self):
        self._last_track_id, self._track_id = self.context.restarts * 1000, None

    def process(self, frame):
        if self._track_id is None:
            self._track_id = self._last_track_id = self._last_track_id + 1
            frame.emit("track", state="start", track=self._track_id, name=None)
        landmarks = np.resize(frame.image.gray[-1], (68, 2)).astype(np.float32)
        face = streamface.Face((1.0, 2.0, 30.0, 40.0), 1.0, self._track_id, landmarks)
        face.visible = landmarks[:, 0] > 99
        frame.faces = [face]

    def stream_changed(self, status):
        if status.state != "online" and self._track_id is not None:
            status.ended_tracks.append(self._track_id)
            status.emit("track", state="end", track=self._track_id, name=None)
            self._track_id = None


class ChecksumStage(streamface.Stage):
    needs = {"image", "landmarks"}
    provides = {"checksum"}
    label: str = ""

    def process(self, frame):
        for face in frame.faces:
            face.extra |= {
                "crc": compute_checksum(frame.image),
                "mean": face.landmarks.mean(axis=0),
            }
        frame.emit("checksum", label=self.label, pid=os.getpid())


class FaultInjector(streamface.Stage):
    """Causes `fault` in `open`, or on every frame from `first_index` on."""

    needs = {"landmarks"}
    fault: Literal["hang_in_open", "raise_in_open", "raise", "hang", "kill", "wrong_type", "emit"]
    first_index: int = 5

    def open(self):
        if self.fault == "hang_in_open":
            time.sleep(HANG_DURATION_S)
        if self.fault == "raise_in_open":
            raise streamface.StreamfaceError("The licence has expired.")

    def process(self, frame):
        if frame.index < self.first_index:
            return
        match self.fault:
            case "raise":
                raise ValueError("cannot read rtsp://user:hunter2@camera/")
            case "hang":
                time.sleep(HANG_DURATION_S)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "wrong_type":
                frame.faces[0].yaw = "left"
            case "emit":
                frame.emit("late")


class CallRecorder(streamface.Stage):
    """Appends a line to `path` for every call."""

    needs = {"landmarks"}
    path: Path
    delay_s: float = 0.0
    blocking_call: str = ""
    """`open` or `frame`: the call that blocks until `unblock_path` exists."""
    unblock_path: Path | None = None

    def open(self):
        self._record_call("open")

    def process(self, frame):
        time.sleep(self.delay_s)
        self._record_call("frame", frame.index)

    def track_ended(self, track):
        self._record_call("track_ended", track)

    def stream_changed(self, status):
        self._record_call(status.state)

    def close(self):
        self._record_call("close", "failed" if self.run_failed else "succeeded")

    def _record_call(self, call_name, *arguments):
        with self.path.open("a") as log_file:
            print(self.context.source, call_name, *arguments, file=log_file)
        while call_name == self.blocking_call and not self.unblock_path.exists():
            time.sleep(0.02)
