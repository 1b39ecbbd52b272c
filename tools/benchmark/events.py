"""CPU time per frame, with one face, of the `events` stage and of each event sink."""

import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from streamface import subscribe
from streamface.frame import Face, Frame
from streamface.graph.stage import Context, Stage
from streamface.stages.events import EventsStage
from streamface.stages.sinks.csv import CsvStage
from streamface.stages.sinks.jsonl import JsonlStage
from streamface.stages.sinks.metrics import MetricsStage
from streamface.stages.sinks.publish import PublishStage
from streamface.stages.sinks.show import ShowStage

FRAME_COUNT = 3000


def benchmark_stage(label: str, stage: Stage, frame: Frame) -> None:
    """Print the CPU time of the calling thread only, because only that thread delays frames."""
    stage.open()
    with closing(stage):
        stage.process(frame)
        start_s = time.thread_time()
        for _ in range(FRAME_COUNT):
            stage.process(frame)
        print(f"{label:28}{(time.thread_time() - start_s) / FRAME_COUNT * 1e6:6.1f} us")


def main() -> None:
    points = np.random.default_rng(0).uniform(100, 400, (68, 2)).astype(np.float32)
    face = Face((100.5, 100.5, 300.5, 300.5), 0.99, 0, points, visible=np.ones(68, bool))
    face.yaw, face.pitch, face.roll, face.position = 10.1234, -5.1234, 2.1234, (1.234, 5.678, 600.9)
    frame = Frame("clip", 0, 0.0, time.time(), 640, 480, faces=[face])
    frame.stage_ms = dict.fromkeys(("capture", "detect", "track", "pose"), 0.2)
    context = Context(sources=("clip",))
    with tempfile.TemporaryDirectory() as directory:
        os.environ["STREAMFACE_RUNTIME_DIR"] = directory
        benchmark_stage("events", EventsStage(context), frame)
        del frame.events[1:]
        benchmark_stage("publish, no subscriber", PublishStage(context), frame)
        with subscribe():
            benchmark_stage("publish, one subscriber", PublishStage(context), frame)
        benchmark_stage(
            "jsonl", JsonlStage(context, path=str(Path(directory, "events.jsonl"))), frame
        )
        benchmark_stage("csv", CsvStage(context, path=str(Path(directory, "poses.csv"))), frame)
        benchmark_stage("metrics", MetricsStage(context, port=0), frame)
        benchmark_stage("show, no client", ShowStage(context, browser=False, play=False), frame)


if __name__ == "__main__":
    main()
