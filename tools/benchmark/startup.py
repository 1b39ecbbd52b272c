"""Start-up time, memory, and recovery from a killed worker: python -m tools.benchmark.startup"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from streamface import demo
from tools.benchmark.runs import (
    CLI_COMMAND,
    generate_head_images,
    measure_memory_mb,
    read_pose_events,
    start_run,
    time_command,
)
from tools.camera_server import encode_loop


def measure_median_s(measure: Callable[[], float], repeat_count: int = 3) -> float:
    return statistics.median(measure() for _ in range(repeat_count))


def measure_first_face_s(env: dict[str, str] | None = None) -> float:
    start_s = time.perf_counter()
    with start_run(str(demo.CLIP_PATH), env=env) as run:
        next(pose for pose in read_pose_events(run) if pose["faces"])
        return time.perf_counter() - start_s


def measure_peak_memory_mb(clip: Path, *options: str) -> float:
    with start_run(str(clip), *options) as run:
        events = islice(read_pose_events(run), 600)
        return max(measure_memory_mb(run) for pose in events if pose["frame"] % 100 == 99)


def measure_recovery_s(clip: Path, worker: str) -> float:
    """Return the time from killing `worker` to the first face in a frame decoded afterwards."""
    with start_run(f"lavfi:movie={clip}:loop=0") as run:
        poses_with_faces = (pose for pose in read_pose_events(run) if pose["faces"])
        next(poses_with_faces)
        next(child for child in run.children() if child.cmdline()[-1] == worker).kill()
        kill_time_s = time.time()
        next(pose for pose in poses_with_faces if pose["wall"] > kill_time_s + 0.1)
        return time.time() - kill_time_s


def main() -> None:
    commands = {
        "streamface --help": [*CLI_COMMAND, "--help"],
        "import streamface": [sys.executable, "-c", "import streamface"],
        "streamface listen --help": [*CLI_COMMAND, "listen", "--help"],
    }
    for label, command in commands.items():
        elapsed_s = measure_median_s(lambda command=command: time_command(command)[0])
        print(f"{label:42} {elapsed_s:6.2f} s")
    with tempfile.TemporaryDirectory() as directory:
        # An empty cache directory forces the first run to compile.
        env = os.environ | {"NUMBA_CACHE_DIR": directory}
        print(f"{'First face, compiling':42} {measure_first_face_s(env):6.2f} s")
        print(
            f"{'First face, warm':42} {measure_median_s(lambda: measure_first_face_s(env)):6.2f} s"
        )
        clip = Path(directory, "1080p.ts")
        clip.write_bytes(encode_loop(generate_head_images(1920, 1080)).transport_stream * 10)
        for pipeline in ("default", "single", "per-stage"):
            memory_mb = measure_peak_memory_mb(clip, "--pipeline", pipeline)
            print(f"{f'Memory at 1080p, {pipeline} (PSS)':42} {memory_mb:6.0f} MB")
        for worker in ("capture", "faces"):
            recovery_s = measure_recovery_s(demo.CLIP_PATH, worker)
            print(f"{f'Recovery after killing `{worker}`':42} {recovery_s:6.2f} s")


if __name__ == "__main__":
    main()
