"""Time and peak memory of `streamface batch`, by the number of short input files.

python -m tools.benchmark.batch [COUNT...]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from streamface import demo
from streamface.media.files import read_clip
from streamface.media.writer import EncoderConfig, VideoWriter

FRAMES_PER_FILE = 25


def measure_batch(archive_directory: Path, output_directory: Path) -> tuple[float, float]:
    """Return the elapsed seconds, and the peak total RSS of all processes in MB."""
    start_s, peak_bytes = time.perf_counter(), 0
    command = [
        sys.executable,
        "-m",
        "streamface",
        "batch",
        str(archive_directory),
        "-o",
        str(output_directory),
    ]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [process, *process.children()]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start_s, peak_bytes / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        writer = VideoWriter(directory / "clip.mp4", EncoderConfig())
        for index, (t, image) in islice(
            enumerate(read_clip(demo.ENROLMENT_CLIP_PATH)), FRAMES_PER_FILE
        ):
            writer.write(image, index, t)
        writer.close()
        print("files  seconds    ms/file  peak MB  rerun s")
        for file_count in map(int, sys.argv[1:] or [10, 100, 1000]):
            archive_directory, output_directory = (
                directory / f"in{file_count}",
                directory / f"out{file_count}",
            )
            archive_directory.mkdir()
            for file_index in range(file_count):
                os.link(directory / "clip.mp4", archive_directory / f"{file_index}.mp4")
            elapsed_s, peak_mb = measure_batch(archive_directory, output_directory)
            rerun_s, _ = measure_batch(archive_directory, output_directory)
            print(
                f"{file_count:5}{elapsed_s:9.1f}{1000 * elapsed_s / file_count:11.0f}"
                f"{peak_mb:9.0f}{rerun_s:9.1f}"
            )


if __name__ == "__main__":
    main()
