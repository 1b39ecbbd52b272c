"""Latency from a decoded 720p30 RTSP frame to a subscriber, and from a reconnect to a pose.

python -m tools.benchmark.latency [--seconds 20] [further arguments of `streamface run`]
"""

import argparse
import time
from itertools import islice

import cv2
import numpy as np

from streamface import demo
from streamface.media.files import read_clip
from tools.camera_server import RtspServer, encode_loop
from tools.live_run import start_live_run

FPS = 30
WARM_UP_FRAMES = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20)
    options, run_arguments = parser.parse_known_args()
    images = (cv2.resize(image.bgr(), (1280, 720)) for _, image in read_clip(demo.CLIP_PATH))
    loop = encode_loop(islice(images, 4 * FPS), FPS)
    with (
        RtspServer(password="secret") as server,
        server.publish_loop("camera", loop) as publisher,
        start_live_run(server.get_url("camera"), *run_arguments, types=["pose", "stream"]) as (
            _,
            events,
        ),
    ):
        poses = (event for event in events if event.type == "pose")
        measured_poses = islice(poses, WARM_UP_FRAMES, WARM_UP_FRAMES + options.seconds * FPS)
        rows = [
            (1000 * (time.time() - pose.wall), pose.frame, len(pose.faces))
            for pose in measured_poses
        ]
        delays_ms, frame_indices, face_counts = np.array(rows).T
        median_ms, p99_ms, max_ms = np.percentile(delays_ms, [50, 99, 100])
        dropped_count = np.ptp(frame_indices) + 1 - len(frame_indices)
        print(
            f"{len(frame_indices)} frames with {face_counts.mean():.1f} faces, "
            f"{dropped_count:.0f} dropped"
        )
        print(
            f"decode to subscriber: median {median_ms:.1f}, p99 {p99_ms:.1f}, max {max_ms:.1f} ms"
        )

        def measure_time_to_state(state: str) -> float:
            start_s = time.monotonic()
            next(event for event in events if event.type == "stream" and event.state == state)
            if state == "online":
                next(poses)
            return time.monotonic() - start_s

        publisher.is_silent = True
        offline_s = measure_time_to_state("offline")
        time.sleep(2)
        publisher.is_silent = False
        online_s = measure_time_to_state("online")
        print(f"stall: offline after {offline_s:.1f} s, poses resume after {online_s:.1f} s")
        server.kill()
        offline_s = measure_time_to_state("offline")
        time.sleep(4)  # Lets the reconnect backoff reach its maximum.
        server.start()
        online_s = measure_time_to_state("online")
        print(f"restart: offline after {offline_s:.1f} s, poses resume after {online_s:.1f} s")


if __name__ == "__main__":
    main()
