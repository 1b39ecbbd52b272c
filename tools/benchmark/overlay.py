"""`streamface run --out` compared with plain transcoding, both timed as whole processes.

python -m tools.benchmark.overlay [--loops 25] [CLIP]

Both use the same encoder settings, and the clip is looped without its audio.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import av

from streamface.media.writer import EncoderConfig
from tools.benchmark.runs import CLI_COMMAND, time_command
from tools.shared import DATA

TRANSCODE_SCRIPT = """
import av, sys
with av.open(sys.argv[1]) as source, av.open(sys.argv[2], "w") as target:
    video = source.streams.video[0]
    stream = target.add_stream({codec!r}, video.average_rate, {options!r})
    stream.width, stream.height = video.width, video.height
    video.thread_type, stream.thread_type = "AUTO", "FRAME"
    for frame in source.decode(video):
        frame.pict_type = 0
        target.mux(stream.encode(frame))
    target.mux(stream.encode(None))
"""


def write_looped_clip(clip: Path, path: Path, loop_count: int) -> int:
    """Write the packets of `clip` to `path` `loop_count` times, and return the frame count."""
    frame_count = 0
    with av.open(str(clip)) as template, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(template.streams.video[0])
        for loop_index in range(loop_count):
            with av.open(str(clip)) as source:
                timestamp_offset = loop_index * source.streams.video[0].duration
                for packet in source.demux(video=0):
                    if packet.size:
                        packet.pts, packet.dts = (
                            packet.pts + timestamp_offset,
                            packet.dts + timestamp_offset,
                        )
                        packet.stream = stream
                        target.mux(packet)
                        frame_count += 1
    return frame_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", nargs="?", default=DATA / "video/nvidia_webcam_720p.mp4")
    parser.add_argument("--loops", type=int, default=25)
    options = parser.parse_args()
    codec, codec_options = EncoderConfig().get_codec_options(is_webm=False)
    with tempfile.TemporaryDirectory() as directory:
        clip, output_path = Path(directory, "in.mp4"), Path(directory, "out.mp4")
        frame_count = write_looped_clip(options.clip, clip, options.loops)
        run_command = [
            *CLI_COMMAND,
            "run",
            clip,
            "--out",
            output_path,
            "--events",
            Path(directory, "e.jsonl"),
        ]
        time_command([*run_command, "--end", "0.5"])  # Fills Numba's cache.
        baseline_times = time_command(
            [
                sys.executable,
                "-c",
                TRANSCODE_SCRIPT.format(codec=codec, options=codec_options),
                clip,
                output_path,
            ]
        )
        streamface_times = time_command(run_command)
    for name, (wall_s, cpu_s) in (
        ("decode and encode", baseline_times),
        ("streamface --out", streamface_times),
    ):
        fps, cpu_ms = frame_count / wall_s, 1000 * cpu_s / frame_count
        print(f"{name:18}{fps:6.0f} fps{cpu_ms:7.2f} ms of CPU per frame")
    print(f"{frame_count} frames: {baseline_times[0] / streamface_times[0]:.0%} of the frame rate")


if __name__ == "__main__":
    main()
