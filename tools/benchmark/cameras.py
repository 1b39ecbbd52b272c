"""Throughput with 1 to 16 RTSP cameras at 720p15, one face each: python -m tools.benchmark.cameras

The RTSP server and its publishers run on the same machine. Options after `--` are passed to `run`.
"""

import argparse
import time
from contextlib import ExitStack
from itertools import takewhile

import numpy as np

from tools.benchmark.runs import (
    generate_head_images,
    measure_cpu_s,
    measure_memory_mb,
    read_pose_events,
    start_run,
)
from tools.camera_server import RtspServer, encode_loop

_FPS = 15
_WARMUP_S = 2.0


def measure_cameras(urls: list[str], duration_s: float, options: list[str]) -> str:
    with start_run(*(f"camera{index}={url}" for index, url in enumerate(urls)), *options) as run:
        events, sources_with_face = read_pose_events(run), set()
        while len(sources_with_face) < len(urls):
            if (pose := next(events))["faces"]:
                sources_with_face.add(pose["source"])
        warmup_end_s = time.time() + _WARMUP_S
        next(pose for pose in events if pose["wall"] > warmup_end_s)
        start_s, start_cpu_s = time.time(), measure_cpu_s(run)
        samples = [
            (pose["source"], pose["frame"], bool(pose["faces"]), pose["delay_s"])
            for pose in takewhile(lambda pose: pose["wall"] < start_s + duration_s, events)
        ]
        cpu_cores = (measure_cpu_s(run) - start_cpu_s) / (time.time() - start_s)
        memory_mb = measure_memory_mb(run)
    indices_by_source: dict[str, list[int]] = {source: [] for source in sources_with_face}
    for source, frame, _, _ in samples:
        indices_by_source[source].append(frame)
    # Each end of the interval may exclude one frame. The index span alone would undercount the
    # frames sent by a camera that was not being read.
    min_sent_count = duration_s * _FPS - 2
    analysed_fractions = [
        len(indices) / max(min_sent_count, indices[-1] - indices[0] + 1) if indices else 0.0
        for indices in indices_by_source.values()
    ]
    _, _, has_face, delays_s = zip(*samples, strict=True)
    return (
        f"{len(urls):7} {len(samples) / duration_s / len(urls):8.1f} "
        f"{np.mean(analysed_fractions):9.1%} {min(analysed_fractions):7.1%} "
        f"{np.mean(has_face):10.1%} {np.percentile(delays_s, 99) * 1000:7.0f} "
        f"{cpu_cores:6.2f} {memory_mb:7.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", default="1,4,8,16")
    parser.add_argument("--seconds", type=float, default=6.0)
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()
    loop = encode_loop(generate_head_images(1280, 720), _FPS)
    print(f"Each stream has {len(loop.transport_stream) * 8 / 6e6:.1f} Mbit/s.")
    print("cameras fps each  analysed   worst  with face  p99 ms  cores  PSS MB")
    with RtspServer() as server, ExitStack() as publishers:
        urls: list[str] = []
        for camera_count in sorted(map(int, arguments.cameras.split(","))):
            for path in map(str, range(len(urls), camera_count)):
                publishers.enter_context(server.publish_loop(path, loop))
                urls.append(server.get_url(path))
            print(measure_cameras(urls, arguments.seconds, arguments.options), flush=True)


if __name__ == "__main__":
    main()
