"""Time of each interface, on a short and a long input: python -m tools.benchmark.interfaces.

Each time covers a whole process. The last rows compare a run with a gallery against YuNet (at a
width of 640 px) and SFace on every frame, both in ONNX Runtime. Requires those two models.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tools.benchmark.runs import CLI_COMMAND, time_command
from tools.benchmark.speed import write_benchmark_clip
from tools.shared import DATA

_FRAME_COUNTS = (300, 3000)
_ANALYZE_SCRIPT = "import streamface, sys\nfor _ in streamface.analyze(sys.argv[1]): pass"
_TRACKER_SCRIPT = """import cv2, streamface, sys
tracker, video, index = streamface.Tracker(), cv2.VideoCapture(sys.argv[1]), 0
while (bgr := video.read()[1]) is not None:
    tracker.update(bgr, (index := index + 1) / 30)"""
_BASELINE_SCRIPT = """import av, cv2, sys
from streamface.recognition.sface import SFaceMatcher
from streamface.detection.yunet import detect_faces
matcher, file = SFaceMatcher(), av.open(sys.argv[1])
file.streams.video[0].thread_type = "AUTO"
for frame in file.decode(video=0):
    bgr = frame.to_ndarray(format="bgr24", width=640, height=640 * frame.height // frame.width)
    for x, y, width, height in (face.box for face in detect_faces(bgr, 0.85)):
        face = cv2.getRectSubPix(bgr, (int(height),) * 2, (x + width / 2, y + height / 2))
        matcher.run_network(cv2.resize(face, (112, 112)))"""


def _copy_photos(directory: Path, photo_count: int) -> Path:
    photos = sorted((DATA / "aflw2000_3d").rglob("*.jpg"))
    (target_directory := directory / f"photos-{photo_count}").mkdir(exist_ok=True)
    for index in range(photo_count):
        shutil.copy(photos[index % len(photos)], target_directory / f"{index}.jpg")
    return target_directory


def _build_commands(clip: Path, photos: Path, directory: Path) -> dict[str, list[str | Path]]:
    run_command = [*CLI_COMMAND, "run", clip, "--events", directory / "events.jsonl"]
    return {
        "run": run_command,
        "run --pipeline single": [*run_command, "--pipeline", "single"],
        "run --pipeline per-stage": [*run_command, "--pipeline", "per-stage"],
        "run --csv": [*run_command, "--csv", directory / "table.csv"],
        "run with a report": [*run_command, "--set", f"report.path={directory / 'report.html'}"],
        "run --show, no client": [*run_command, "--show"],
        "analyze": [sys.executable, "-c", _ANALYZE_SCRIPT, clip],
        "Tracker.update, with OpenCV decoding": [sys.executable, "-c", _TRACKER_SCRIPT, clip],
        "run on a directory of 450 px photos": [*CLI_COMMAND, "run", photos, *run_command[-2:]],
        "run --gallery": [*run_command, "--gallery", directory / "people.db"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clip", default="720p")
    parser.add_argument("--keep", type=Path, help="a directory in which to cache the clips")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        clips = [
            write_benchmark_clip(options.clip, frame_count, options.keep or directory)
            for frame_count in _FRAME_COUNTS
        ]
        gallery_options = ["--gallery", directory / "people.db", "--matcher", "sface"]
        time_command([*CLI_COMMAND, "enroll", "Someone", clips[0], *gallery_options])
        short_commands, long_commands = (
            _build_commands(clip, _copy_photos(directory, frame_count), directory)
            for clip, frame_count in zip(clips, _FRAME_COUNTS, strict=True)
        )
        print(f"{'':40}{_FRAME_COUNTS[0]:6} {_FRAME_COUNTS[1]:6} frames")
        for name in short_commands:
            short_s, long_s = (
                time_command(short_commands[name])[0],
                time_command(long_commands[name])[0],
            )
            print(
                f"{name:40}{short_s:6.1f} {long_s:6.1f} s {_FRAME_COUNTS[1] / long_s:6.0f}/s",
                flush=True,
            )
        baseline_s = time_command([sys.executable, "-c", _BASELINE_SCRIPT, clips[0]])[0]
        speedup = _FRAME_COUNTS[1] / long_s / (_FRAME_COUNTS[0] / baseline_s)
        print(
            f"YuNet and SFace on every frame: {_FRAME_COUNTS[0] / baseline_s:.0f}/s; "
            f"streamface's rate is {speedup:.1f}x that"
        )


if __name__ == "__main__":
    main()
