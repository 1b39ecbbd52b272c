"""Starts the `streamface` command, and measures its process tree."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import psutil

from streamface import demo

CLI_COMMAND = [sys.executable, "-m", "streamface"]


@contextmanager
def start_run(*arguments: str, env: dict[str, str] | None = None) -> Iterator[psutil.Popen]:
    """Start `streamface run` with its events on a pipe, and terminate it on exit."""
    command = [*CLI_COMMAND, "run", *arguments, "--events", "-"]
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
        process.communicate()


def time_command(command: list[str | Path]) -> tuple[float, float]:
    """Return the wall and CPU time of `command` in seconds, including its child processes."""
    usage_before, start_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    wall_s, usage_after = (
        time.perf_counter() - start_s,
        resource.getrusage(resource.RUSAGE_CHILDREN),
    )
    return wall_s, sum(usage_after[:2]) - sum(usage_before[:2])


def read_pose_events(process: psutil.Popen) -> Iterator[dict[str, Any]]:
    """Yield each `pose` event, adding `delay_s`, the time since its frame was decoded."""
    for line in process.stdout:
        event = json.loads(line)
        if event["type"] == "pose":
            yield event | {"delay_s": time.time() - event["wall"]}
    raise RuntimeError(f"The run ended early, with status {process.wait()}: {process.args}")


def measure_memory_mb(process: psutil.Process) -> float:
    """Return the proportional set size of `process` and its children. Linux only."""
    return sum(member.memory_full_info().pss for member in [process, *process.children()]) / 1e6


def measure_cpu_s(process: psutil.Process) -> float:
    return sum(sum(member.cpu_times()[:2]) for member in [process, *process.children()])


def generate_head_images(width: int, height: int) -> Iterator[np.ndarray]:
    """Yield frames of a turning head, forwards and then backwards, for a seamless loop."""
    with av.open(str(demo.ENROLMENT_CLIP_PATH)) as container:
        images = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)][:45]
    head_width = height * 4 // 3
    left_margin = (width - head_width) // 2
    for image in images + images[::-1]:
        head = cv2.resize(image, (head_width, height))
        yield cv2.copyMakeBorder(
            head, 0, 0, left_margin, width - head_width - left_margin, cv2.BORDER_REPLICATE
        )
