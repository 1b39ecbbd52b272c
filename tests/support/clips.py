"""Writes small clips whose frames encode their own index, and captures them."""

from fractions import Fraction

import av
import numpy as np

from streamface.frame import Frame
from streamface.graph.stage import Context
from streamface.stages.capture import CaptureStage


def make_indexed_image(index, size=(64, 48)):
    """Return a dark BGR image with a bright top-left corner, and `index` as 8 binary bars."""
    width, height = size
    image = np.full((height, width, 3), 60, np.uint8)
    image[: height // 4, : width // 4] = 230
    bits = (index >> (np.arange(width) * 8 // width)) & 1
    image[height // 2 :] = (30 + 170 * bits)[:, None]
    return image


def read_image_index(gray):
    height, width = gray.shape
    bars = gray[height * 3 // 4, (np.arange(8) * 2 + 1) * width // 16]
    return int((bars > 110) @ (1 << np.arange(8)))


def write_clip(
    path,
    frame_count=20,
    size=(64, 48),
    codec="libx264",
    pix_fmt="yuv420p",
    times=None,
    audio_codec=None,
    audio_delay_s=0.0,
    options=None,
    container_options=None,
    prepare=None,
):
    """Write a 25 fps clip. With `audio_codec`, stream 0 is audio with a tone from 0.4 s."""
    with av.open(f"file:{path}", "w", container_options=container_options) as container:
        audio = audio_codec and container.add_stream(audio_codec, 48000, layout="mono")
        video = container.add_stream(codec, 25, {"g": "10", **(options or {})})
        video.codec_context.width, video.codec_context.height = size
        video.codec_context.pix_fmt = pix_fmt
        time_base = Fraction(1, 25 if times is None else 1000)
        video.codec_context.time_base = time_base
        if prepare:
            prepare(video)
        for index in range(frame_count):
            frame = av.VideoFrame.from_ndarray(make_indexed_image(index, size), "bgr24")
            frame.pts = index if times is None else round(times[index] * 1000)
            frame.time_base = time_base
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if audio:
            t = np.arange(round(audio_delay_s * 48000), frame_count * 48000 // 25) / 48000
            samples = (0.5 * np.sin(4000 * t) * (t >= 0.4)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.rate, frame.time_base = 48000, Fraction(1, 48000)
            frame.pts = round(audio_delay_s * 48000)
            container.mux(audio.encode(frame) + audio.encode(None))
    return path


def open_capture(source, **options):
    stage = CaptureStage(Context("clip"), source=str(source), **options)
    stage.open()
    return stage


def capture_frames(source, **options):
    """Return the frames of `source`, and its final status."""
    records = list(open_capture(source, **options).read_frames())
    return [record for record in records if isinstance(record, Frame)], records[-1]
