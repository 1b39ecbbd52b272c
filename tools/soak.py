"""Soak test for memory and file descriptor leaks, on an accelerated camera.

python -m tools.soak [--frames 500000] [--reconnects 100] [further arguments of `streamface run`]

An RTSP camera plays faster than real time, starts a new track in each loop, and is disconnected
at regular intervals. Exits 1 if, after the first tenth, memory grew by 5% or descriptors at all.
"""

import argparse
import sys
from itertools import islice

import numpy as np
import psutil

from streamface import demo
from streamface.media.files import read_clip
from tools.camera_server import RtspServer, encode_loop
from tools.live_run import start_live_run

FPS = 25
MAX_MEMORY_GROWTH = 0.05


def create_loop_images() -> list[np.ndarray]:
    """Return two seconds of a face, then blank frames for longer than the lost-track timeout."""
    face_images = [image.bgr() for _, image in islice(read_clip(demo.ENROLMENT_CLIP_PATH), 2 * FPS)]
    return face_images + [np.full_like(face_images[0], 20)] * 4 * FPS


def measure_resource_usage(supervisor: psutil.Process) -> tuple[float, int, int]:
    """Return the RSS in MB, the descriptor count and the thread count, summed over all workers."""
    processes = [supervisor, *supervisor.children(recursive=True)]
    return (
        sum(process.memory_info().rss for process in processes) / 1e6,
        sum(process.num_fds() for process in processes),
        sum(process.num_threads() for process in processes),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=500_000, help="frames to analyse")
    parser.add_argument("--reconnects", type=int, default=100)
    parser.add_argument("--speed", type=float, default=60, help="playback speed factor")
    options, run_arguments = parser.parse_known_args()
    loop, session_count = encode_loop(create_loop_images(), FPS), options.reconnects + 1
    frame_count = track_count = connection_count = 0
    samples = []
    with RtspServer(password="secret") as server:
        arguments = [server.get_url("camera"), "--events", "/dev/null", *run_arguments]
        with start_live_run(*arguments, types=["pose", "track", "stream"]) as (process, events):
            for session in range(1, session_count + 1):
                with server.publish_loop("camera", loop, options.speed):
                    for event in events:
                        if event.type == "pose":
                            frame_count = event.seq + 1
                        track_count += event.type == "track" and event.state == "start"
                        connection_count += event.type == "stream" and event.state == "online"
                        if (
                            connection_count >= session
                            and frame_count >= options.frames * session / session_count
                        ):
                            break
                    samples.append(measure_resource_usage(process))
                if session % max(1, session_count // 10) == 0:
                    print(f"{frame_count:,} frames: {samples[-1][0]:.1f} MB", file=sys.stderr)

    baseline, final_sample = samples[max(1, session_count // 10)], samples[-1]
    memory_growth = final_sample[0] / baseline[0] - 1
    print(f"{frame_count:,} frames, {track_count:,} tracks, {connection_count - 1} reconnects")
    print(f"memory {baseline[0]:.1f} -> {final_sample[0]:.1f} MB ({memory_growth:+.1%})")
    print(
        f"descriptors {baseline[1]} -> {final_sample[1]}, "
        f"threads {baseline[2]} -> {final_sample[2]}"
    )
    sys.exit(memory_growth >= MAX_MEMORY_GROWTH or final_sample[1] > baseline[1])


if __name__ == "__main__":
    main()
