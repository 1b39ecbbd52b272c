"""Encodes images to a video that preserves their timing and plays in a browser."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from streamface.errors import StreamfaceError
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.audio import AudioWriter
from streamface.media.convert import BT601, BT709, get_plane_arrays
from streamface.media.decoding import get_frame_interval_s
from streamface.media.files import RecordingReader, open_recording
from streamface.media.sources import Source

log = logging.getLogger(__name__)

_TICKS_PER_S = 90_000
_TIME_BASE = Fraction(1, _TICKS_PER_S)
# Matroska's timestamp resolution is 1 ms.
_MIN_FRAME_TICKS = _TICKS_PER_S // 1000
# Longer gaps in a live source are shortened to this, to avoid hours of one frozen frame.
_MAX_LIVE_GAP_S = 5.0


@dataclass(frozen=True)
class EncoderConfig:
    crf: int = 22
    preset: str = "veryfast"

    def get_codec_options(self, is_webm: bool) -> tuple[str, dict[str, str]]:
        if is_webm:
            speed_options = {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0"}
            return "libvpx-vp9", {"crf": str(self.crf + 10), "b": "0", **speed_options}
        # Without B-frames, frames are stored in order and variable timing stays exact.
        return "libx264", {"crf": str(self.crf), "preset": self.preset, "bf": "0"}


class VideoWriter:
    """The first image sets the frame size. Later images of another size are letterboxed."""

    def __init__(
        self,
        path: Path,
        encoder_config: EncoderConfig,
        live: bool = False,
        original_path: str | None = None,
    ) -> None:
        """`original_path` is the video file whose audio and frame rate are preserved."""
        self._path, self._encoder_config = path, encoder_config
        self._is_live, self._original_path = live, original_path
        self._exit_stack = ExitStack()
        self._stream: av.VideoStream | None = None
        self._audio_writer: AudioWriter | None = None
        self._frame_interval_s = 1 / 30 if live else 1.0
        self._original_end: tuple[int, float] | None = None
        self._origin_t = self._t = 0.0
        self._index = 0
        self._is_muxer_valid = True
        self._pts = -_MIN_FRAME_TICKS
        self._pending_packet: av.Packet | None = None

    def write(self, image: ImageBuffer, index: int, t: float) -> None:
        """Encode a `yuv420` image. `index` and `t` are its frame index and time in the source."""
        # The flag stays False if this call raises: muxing again after an error can crash.
        self._is_muxer_valid = False
        if self._stream is None:
            self._stream = self._open_output(image, t)
        if self._is_live:
            self._origin_t += max(0.0, t - self._t - _MAX_LIVE_GAP_S)
        self._index, self._t = index, t
        self._pts = max(self._pts + _MIN_FRAME_TICKS, round((t - self._origin_t) * _TICKS_PER_S))
        self._copy_to_frame(image)
        self._frame.pts, self._frame.time_base = self._pts, _TIME_BASE
        self._mux_packets(self._stream.encode(self._frame))
        self._is_muxer_valid = True

    def close(self) -> None:
        with self._exit_stack:
            if self._stream is None or not self._is_muxer_valid:
                return
            self._mux_packets(self._stream.encode(None))
            last_duration_s = self._frame_interval_s
            if self._original_end and self._original_end[0] == self._index + 1:
                # A screen recording can end on one long frame.
                last_duration_s = max(self._original_end[1] - self._t, last_duration_s / 2)
            if self._pending_packet:
                self._pending_packet.duration = round(last_duration_s * _TICKS_PER_S)
                self._container.mux(self._pending_packet)
            if self._audio_writer:
                self._audio_writer.flush_until(self._t - self._origin_t + last_duration_s)

    def _open_output(self, image: ImageBuffer, t: float) -> av.VideoStream:
        self._origin_t = self._t = t
        suffix = self._path.suffix.lower()
        is_webm = suffix == ".webm"
        muxer = {".webm": "webm", ".mkv": "matroska", ".mov": "mov"}.get(suffix, "mp4")
        options = {"flush_packets": "1"} if self._is_live else {}
        if muxer in ("mp4", "mov"):
            # Fragments keep a live recording playable even if its process is killed.
            options["movflags"] = "frag_keyframe+empty_moov" if self._is_live else "faststart"
        self._container = self._exit_stack.enter_context(
            av.open(f"file:{self._path}", "w", muxer, container_options=options)
        )
        audio_origin_s = self._probe_original()
        codec, options = self._encoder_config.get_codec_options(is_webm)
        fps = Fraction(1 / self._frame_interval_s).limit_denominator(1001)
        stream = cast(av.VideoStream, self._container.add_stream(codec, fps, options))
        encoder = stream.codec_context
        # 4:2:0 H.264 requires an even width and height.
        encoder.width, encoder.height = (side + side % 2 for side in (image.width, image.height))
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = stream.time_base = _TIME_BASE
        encoder.gop_size = 60 if self._is_live else 250
        encoder.thread_type = "FRAME"
        self._frame = av.VideoFrame(encoder.width, encoder.height, "yuv420p")
        self._planes = get_plane_arrays(self._frame)
        self._is_full_range = image.full_range
        for target in (encoder, self._frame):
            target.color_range = ColorRange.JPEG if image.full_range else ColorRange.MPEG
            target.colorspace = BT709 if image.bt709 else BT601
        if audio_origin_s is not None:
            source = self._exit_stack.enter_context(open_recording(self._source))
            self._audio_writer = AudioWriter(source, self._container, audio_origin_s + t, is_webm)
        return stream

    def _probe_original(self) -> float | None:
        """Read the original's timing. Return its first frame's timestamp, or None if no audio."""
        if self._original_path is None:
            return None
        self._source = Source("", self._original_path, "video")
        try:
            with open_recording(self._source) as container:
                reader = RecordingReader(container)
                stream = reader.stream
                self._frame_interval_s = get_frame_interval_s(stream)
                duration_s = (stream.duration or 0) * float(stream.time_base or 0)
                self._original_end = (stream.frames, duration_s)
                audio_streams = container.streams.audio
                if (
                    not audio_streams
                    or not audio_streams[0].codec_context
                    or not audio_streams[0].codec_context.rate
                ):
                    return None
                next(reader.read_frames())
                return reader.timeline.origin_s or 0.0
        except StreamfaceError as error:
            log.warning("The video will have no audio. %s", error)
            return None

    def _copy_to_frame(self, image: ImageBuffer) -> None:
        height, width = self._planes[0].shape
        if 0 <= width - image.width <= 1 and 0 <= height - image.height <= 1:
            for target, plane in zip(self._planes, image.planes, strict=True):
                row_count, column_count = plane.shape
                target[:row_count, :column_count] = plane
                if plane.shape != target.shape:
                    target[:, -1] = target[:, column_count - 1]
                    target[-1] = target[row_count - 1]
            return
        scale = min(width / image.width, height / image.height)
        chroma_size = np.maximum(1, np.round(np.array([image.width, image.height]) * scale / 2))
        chroma_offset = (np.array([width, height]) // 2 - chroma_size) // 2
        black_levels = (0 if self._is_full_range else 16, 128, 128)
        for target, plane, black_level, factor in zip(
            self._planes, image.planes, black_levels, (2, 1, 1), strict=True
        ):
            x, y = (chroma_offset * factor).astype(int)
            column_count, row_count = (chroma_size * factor).astype(int)
            target[:] = black_level
            target[y : y + row_count, x : x + column_count] = cv2.resize(
                plane, (column_count, row_count), interpolation=cv2.INTER_AREA
            )

    def _mux_packets(self, packets: list[av.Packet]) -> None:
        # A packet's duration depends on the next packet's pts, so each is delayed by one.
        for packet in packets:
            if pending_packet := self._pending_packet:
                pending_packet.duration = (packet.pts or 0) - (pending_packet.pts or 0)
                self._container.mux(pending_packet)
            self._pending_packet = packet
            if self._audio_writer:
                self._audio_writer.write_until((packet.pts or 0) / _TICKS_PER_S)
