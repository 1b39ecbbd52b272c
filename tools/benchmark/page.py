"""CPU usage of the live page, with and without a client: python -m tools.benchmark.page.

A clip is played as a live source at 30 fps, and a client polls for snapshots as the page does.
"""

import json
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

from tools.benchmark.runs import CLI_COMMAND, generate_head_images, measure_cpu_s
from tools.camera_server import encode_loop

_RESOLUTIONS = {"720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160)}
_MEASUREMENT_DURATION_S = 6.0


def _measure_preview_fps(url: str, duration_s: float) -> float:
    last_snapshot, snapshot_count, end_s = 0, 0, time.monotonic() + duration_s
    while time.monotonic() < end_s:
        body = json.dumps({"source": "clip", "after": last_snapshot}).encode()
        with urllib.request.urlopen(f"{url}api/next", body) as response:
            if snapshot := json.load(response)["snapshot"]:
                last_snapshot, snapshot_count = snapshot["number"], snapshot_count + 1
    return snapshot_count / duration_s


def measure_page_cpu(clip: Path) -> str:
    command = [*CLI_COMMAND, "run", f"clip=lavfi:movie={clip},realtime", "--show"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        try:
            url = next(line.split()[-1] for line in run.stderr if line.startswith("Live page"))
            time.sleep(2)
            start_cpu_s = measure_cpu_s(run)
            time.sleep(_MEASUREMENT_DURATION_S)
            idle_cores = (measure_cpu_s(run) - start_cpu_s) / _MEASUREMENT_DURATION_S
            _measure_preview_fps(url, 1)
            start_cpu_s, fps = (
                measure_cpu_s(run),
                _measure_preview_fps(url, _MEASUREMENT_DURATION_S),
            )
            active_cores = (measure_cpu_s(run) - start_cpu_s) / _MEASUREMENT_DURATION_S
        finally:
            run.terminate()
    return f"{idle_cores:.2f} cores without a client; {active_cores:.2f} with one, at {fps:.0f} fps"


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name, size in _RESOLUTIONS.items():
            clip = Path(directory, f"{name}.ts")
            clip.write_bytes(encode_loop(generate_head_images(*size)).transport_stream * 10)
            print(f"{name:6} {measure_page_cpu(clip)}", flush=True)


if __name__ == "__main__":
    main()
