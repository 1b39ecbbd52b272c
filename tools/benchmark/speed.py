"""Throughput compared with MediaPipe and with decoding alone: python -m tools.benchmark.speed.

Each is a whole process with default settings, start-up included. streamface writes its events
to a file; MediaPipe (see mediapipe_peer.py) decodes in threads and discards its results.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from tools.benchmark import mediapipe_peer
from tools.benchmark.runs import CLI_COMMAND, time_command
from tools.shared import DATA

_FPS, _LOOP_FRAME_COUNT = 30, 300
_DECODE_SCRIPT = """import av, sys
with av.open(sys.argv[1]) as file:
    file.streams.video[0].thread_type = "AUTO"
    for _ in file.decode(video=0): pass"""
_TALKING_HEAD_CLIPS = [
    "fgnet_talking_face.mp4",
    "openface_default.wmv",
    "nvidia_webcam_720p.mp4",
    "pexels_hand_over_face.mp4",
]

ImageFactory = Callable[[], Iterator[np.ndarray]]


def _read_scaled_frames(
    name: str, width: int, height: int, zoom: float = 1.0
) -> Iterator[np.ndarray]:
    """Yield the frames of the clip `name`, scaled and center-cropped to `width` x `height`."""
    with av.open(str(DATA / "video" / name)) as container:
        for frame in container.decode(video=0):
            scale = zoom * max(width / frame.width, height / frame.height)
            warp = [
                [scale, 0, (width - scale * frame.width) / 2],
                [0, scale, (height - scale * frame.height) / 2],
            ]
            bgr = frame.to_ndarray(format="bgr24")
            yield cv2.warpAffine(bgr, np.array(warp), (width, height), flags=cv2.INTER_CUBIC)


def _generate_grid_frames(
    column_count: int, row_count: int, width: int, height: int, zoom: float = 1.0
) -> Iterator[np.ndarray]:
    clips = [
        _read_scaled_frames(name, width // column_count, height // row_count, zoom)
        for name in _TALKING_HEAD_CLIPS
    ]
    for tiles in zip(*clips, strict=False):
        grid = np.resize(tiles, (row_count, column_count, *tiles[0].shape))
        yield np.vstack([np.hstack(row) for row in grid])


def _generate_empty_frames() -> Iterator[np.ndarray]:
    background = next(_read_scaled_frames("intel_bottles_no_face.mp4", 1920, 1080))
    noise = np.random.default_rng(0).integers(0, 5, (1080 + _LOOP_FRAME_COUNT, 1920, 3), np.uint8)
    return (
        cv2.add(background, noise[37 * index % _LOOP_FRAME_COUNT :][:1080])
        for index in range(_LOOP_FRAME_COUNT)
    )


# Maps each clip name to its image generator and its number of faces.
COMPARISON_CLIPS: dict[str, tuple[ImageFactory, int]] = {
    "480p": (partial(_read_scaled_frames, "fgnet_talking_face.mp4", 640, 480), 1),
    "720p": (partial(_read_scaled_frames, "nvidia_webcam_720p.mp4", 1280, 720), 1),
    "1080p": (partial(_read_scaled_frames, "pexels_hand_over_face.mp4", 1920, 1080), 1),
    "4-faces": (partial(_generate_grid_frames, 2, 2, 960, 720, 1.25), 4),
}
STRESS_CLIPS: dict[str, tuple[ImageFactory, int]] = {
    "empty-1080p": (_generate_empty_frames, 0),
    "4k": (partial(_read_scaled_frames, "nvidia_webcam_720p.mp4", 3840, 2160), 1),
    "12-faces": (partial(_generate_grid_frames, 4, 3, 1920, 1080), 12),
    "30-faces": (partial(_generate_grid_frames, 6, 5, 1920, 1080), 30),
}


def write_looped_clip(path: Path, images: Iterator[np.ndarray], frame_count: int) -> None:
    """Encode `images` forwards and backwards as H.264, repeated up to `frame_count` frames."""
    forward_frames = [
        av.VideoFrame.from_ndarray(bgr, "bgr24").reformat(format="yuv420p")
        for bgr in islice(images, _LOOP_FRAME_COUNT // 2)
    ]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", _FPS, {"crf": "23", "preset": "faster"})
        stream.width, stream.height = forward_frames[0].width, forward_frames[0].height
        packets = []
        for index, frame in enumerate(forward_frames + forward_frames[::-1]):
            frame.pts = index
            packets += stream.encode(frame)
        packets += stream.encode()
        for loop_start in range(0, frame_count, _LOOP_FRAME_COUNT):
            for packet in packets:
                packet_copy = av.Packet(bytes(packet))
                packet_copy.stream, packet_copy.time_base = stream, packet.time_base
                packet_copy.pts, packet_copy.dts = packet.pts + loop_start, packet.dts + loop_start
                packet_copy.is_keyframe = packet.is_keyframe
                container.mux(packet_copy)


def write_benchmark_clip(name: str, frame_count: int, directory: Path) -> Path:
    clip = directory / f"{name}-{frame_count}.mp4"
    if not clip.exists():
        write_looped_clip(clip, (COMPARISON_CLIPS | STRESS_CLIPS)[name][0](), frame_count)
    return clip


def benchmark_clip(name: str, options: argparse.Namespace, directory: Path) -> np.ndarray | None:
    """Print one clip's timings. Return MediaPipe/streamface wall and CPU time ratios, if any."""
    clip, face_count = (
        write_benchmark_clip(name, options.frames, directory),
        (COMPARISON_CLIPS | STRESS_CLIPS)[name][1],
    )
    run_command = [*CLI_COMMAND, "run", str(clip), "--events", str(directory / "events.jsonl")]
    commands = {
        "decoding alone": [sys.executable, "-c", _DECODE_SCRIPT, str(clip)],
        "streamface": run_command + options.run_options,
    }
    if mediapipe_peer.is_available() and name in COMPARISON_CLIPS:
        commands["MediaPipe"] = mediapipe_peer.build_command([clip], face_count)
    # Interleaved, so that changes in machine load affect all commands equally.
    rounds = [
        [time_command(command) for command in commands.values()] for _ in range(options.repeats)
    ]
    times = dict(zip(commands, np.median(rounds, axis=0), strict=True))
    for system, (wall_s, cpu_s) in times.items():
        fps, cpu_ms = options.frames / wall_s, 1e3 * cpu_s / options.frames
        print(f"{name:12} {system:15} {fps:7.0f} frames/s {cpu_ms:6.2f} CPU ms/frame", flush=True)
    return np.divide(times["MediaPipe"], times["streamface"]) if "MediaPipe" in times else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--clips",
        nargs="+",
        choices=COMPARISON_CLIPS | STRESS_CLIPS,
        default=list(COMPARISON_CLIPS),
    )
    parser.add_argument(
        "--frames", type=int, default=6000, help=f"a multiple of {_LOOP_FRAME_COUNT}"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a directory in which to cache the clips")
    parser.add_argument("run_options", nargs="*", help="after --: options of `streamface run`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        ratios = [
            benchmark_clip(name, options, options.keep or Path(directory_name))
            for name in options.clips
        ]
    if ratios := [ratio for ratio in ratios if ratio is not None]:
        speedup, cpu_ratio = np.exp(np.log(ratios).mean(0))
        min_speedup = min(ratio[0] for ratio in ratios)
        print(
            f"against MediaPipe: {speedup:.2f}x the rate (minimum {min_speedup:.2f}x), "
            f"{cpu_ratio:.2f}x less CPU"
        )


if __name__ == "__main__":
    main()
