"""Reads every frame of a recording exactly once, with its stream time."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer

from streamface.errors import StreamfaceError
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.convert import FrameConverter
from streamface.media.damage import DamageDetector
from streamface.media.decoding import DecoderConfig, get_frame_interval_s
from streamface.media.sources import Source
from streamface.media.timeline import Timeline

_OPEN_TIMEOUT_S = 20
# A connection that receives no data for this long is resumed.
STALL_TIMEOUT_S = 10
# The timeout for one packet, including every attempt to resume.
_READ_TIMEOUT_S = 60
# Headers round the duration, and some include a last frame whose packet has no duration.
_DURATION_TOLERANCE_S = 0.3


@contextmanager
def open_recording(
    source: Source, decoder_config: DecoderConfig | None = None, ca_file: str | None = None
) -> Iterator[InputContainer]:
    """Open a file or a URL. Errors raised inside the block are prefixed with `source.label`."""
    decoder_config = decoder_config or DecoderConfig()
    try:
        if source.path is None:
            from streamface.media.network import UrlOpener

            options = {"rw_timeout": str(round(STALL_TIMEOUT_S * 1e6))}
            opener = UrlOpener(source.location, decoder_config, ca_file)
            container = opener.open(_OPEN_TIMEOUT_S, _READ_TIMEOUT_S, options)
        elif os.path.isfile(source.path) and not os.path.getsize(source.path):
            raise StreamfaceError("The file is empty. Copy or record it again.")
        else:
            # The prefix stops FFmpeg from reading a colon in the name as a protocol.
            container = decoder_config.open_container("file:" + source.path)
        with container:
            yield container
    except av.InvalidDataError, av.EOFError:
        raise StreamfaceError(
            f"Cannot read {source.label}: it is not a video, or was truncated before its index. "
            "Specify a complete video or an image."
        ) from None
    except av.FFmpegError as error:
        raise StreamfaceError(
            f"Cannot read {source.label}: {error.strerror}. Check that it opens in a player."
        ) from None
    except StreamfaceError as error:
        raise type(error)(f"Cannot read {source.label}. {error}") from None


class RecordingReader:
    """Decodes an open recording. Times and indices count from the file's first frame."""

    def __init__(
        self, container: InputContainer, decoder_config: DecoderConfig | None = None
    ) -> None:
        self._container = container
        self.stream = (decoder_config or DecoderConfig()).select_video_stream(container)
        self._tick_s = float(self.stream.time_base or 0)
        self.timeline = Timeline(get_frame_interval_s(self.stream))
        # AVI stores frames in decoding order with no display times, which FFmpeg only guesses.
        self._uses_dts = container.format.name == "avi" and self.stream.codec_context.has_b_frames
        path = container.name.removeprefix("file:")
        self._is_download = path == container.name
        self._damage_detector = DamageDetector(
            container,
            self.stream,
            self.timeline.frame_interval_s,
            path if os.path.isfile(path) else None,
        )
        self._demuxed_pts: list[int] = []
        self._has_skipped_gop = False
        self._demuxed_end_s = 0.0
        self._damaged_packet_count = 0
        self._read_error: str | None = None
        self.damage: str | None = None
        """A description of any truncation or corruption, set when `read_frames` finishes."""

    def read_frames(
        self, start_s: float = 0.0, end_s: float | None = None
    ) -> Iterator[tuple[int, float, ImageBuffer]]:
        """Yield the index, time and image of each frame from `start_s` up to `end_s`."""
        converter = FrameConverter(self.stream)
        index, t = -1, 0.0
        for frame in self._decode_frames(start_s):
            timestamp = frame.dts if self._uses_dts else frame.pts
            t = self.timeline.add_timestamp(None if timestamp is None else timestamp * self._tick_s)
            index += 1
            self._damaged_packet_count += frame.is_corrupt
            if end_s is not None and t >= end_s:
                self._check_integrity(t, index, is_at_end=False)
                return
            if t >= start_s:
                if self._has_skipped_gop and timestamp is not None:
                    index = self._count_frames_before(timestamp)
                    self._has_skipped_gop = False
                yield index, t, converter(frame)
            elif index == 0:
                # Some codecs attach the display matrix to the first frame only.
                converter(frame)
        self._check_integrity(t, index + 1, is_at_end=True)
        if index < 0:
            raise StreamfaceError("No frame can be decoded. Check that it opens in a player.")
        if t < start_s:
            raise StreamfaceError(
                f"Its last frame is at {t:.2f} s, before the start at {start_s:g} s. "
                "Set an earlier start time."
            )

    def _decode_frames(self, start_s: float) -> Iterator[av.VideoFrame]:
        packets = self._demux_packets()
        if start_s and not self._uses_dts:
            packets = self._skip_gops(start_s, packets)
        decode = self.stream.codec_context.decode
        for packet in packets:
            try:
                yield from decode(packet)
            except av.FFmpegError:
                self._damaged_packet_count += 1
        # A damaged packet in one frame thread interrupts draining while valid frames remain.
        for _ in range(self.stream.codec_context.thread_count + 1):
            try:
                yield from decode(None)
            except av.EOFError:
                return
            except av.FFmpegError:
                self._damaged_packet_count += 1

    def _demux_packets(self) -> Iterator[av.Packet]:
        end_timestamps: dict[int, int] = {}
        video_index = self.stream.index
        try:
            for packet in self._container.demux():
                timestamp = packet.dts if packet.pts is None else packet.pts
                stream_index = packet.stream_index
                if timestamp is not None:
                    end_timestamp = timestamp + (packet.duration or 0)
                    end_timestamps[stream_index] = max(
                        end_timestamp, end_timestamps.get(stream_index, end_timestamp)
                    )
                if not packet.size:
                    continue
                self._damage_detector.add_packet(packet)
                if stream_index == video_index:
                    self._damaged_packet_count += packet.is_corrupt
                    yield packet
        except av.FFmpegError as error:
            self._read_error = error.strerror
        streams = self._container.streams
        self._demuxed_end_s = max(
            (
                end_timestamp * float(streams[index].time_base or 0)
                for index, end_timestamp in end_timestamps.items()
            ),
            default=math.inf,
        )

    def _skip_gops(self, start_s: float, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Skip whole GOPs before `start_s`. Unlike a seek, demuxing them counts their frames."""
        pending_packets: list[av.Packet] = []
        last_dts = -math.inf
        for packet in packets:
            if packet.pts is None or (packet.dts is not None and packet.dts <= last_dts):
                pending_packets.append(packet)
                break
            last_dts = last_dts if packet.dts is None else packet.dts
            self._demuxed_pts.append(packet.pts)
            if self.timeline.origin_s is None:
                yield packet
                continue
            if packet.pts * self._tick_s - self.timeline.origin_s >= start_s - 1e-6:
                pending_packets.append(packet)
                break
            if packet.is_keyframe:
                self.stream.codec_context.flush_buffers()
                pending_packets, self._has_skipped_gop = [], True
            pending_packets.append(packet)
        yield from pending_packets
        for packet in packets:
            if self._has_skipped_gop and packet.pts is not None:
                self._demuxed_pts.append(packet.pts)
            yield packet

    def _count_frames_before(self, timestamp: int) -> int:
        first_pts = (self.timeline.origin_s or 0) / self._tick_s - 0.5
        return sum(first_pts < pts < timestamp for pts in self._demuxed_pts)

    def _check_integrity(self, t: float, frame_count: int, is_at_end: bool) -> None:
        """Set `damage`. Raises for an incomplete download, because a rerun can complete it."""
        stop_description = f"stopped at {t:.2f} s, after {frame_count} frames"
        truncation = self._describe_truncation(stop_description) if is_at_end else None
        if truncation and self._is_download:
            raise StreamfaceError(
                f"The download {stop_description}, and could not be resumed "
                f"({self._read_error or 'the data ended early'}). "
                "Run it again, or download the file first."
            )
        self.damage = truncation or self._describe_corruption(stop_description, is_at_end)

    def _describe_truncation(self, stop_description: str) -> str | None:
        if self._read_error:
            return f"The file is truncated or damaged ({self._read_error}): {stop_description}."
        duration_s = (self._container.duration or 0) / av.time_base
        if self._container.format.name == "avi":
            # FFmpeg shortens a truncated AVI's duration, but not its frame count.
            duration_s = self.stream.frames * self._tick_s
        if (
            duration_s - self._demuxed_end_s
            > _DURATION_TOLERANCE_S + self.timeline.frame_interval_s
        ):
            return (
                f"The file is truncated: {stop_description}, "
                f"of the {duration_s:.2f} s that it declares."
            )
        return None

    def _describe_corruption(self, stop_description: str, is_at_end: bool) -> str | None:
        detector = self._damage_detector
        if gaps := detector.gaps:
            other_gaps_text = f", and in {len(gaps) - 1} later intervals" if len(gaps) > 1 else ""
            return (
                f"The file is damaged: frames are missing from {gaps[0][0]:.2f} s "
                f"to {gaps[0][1]:.2f} s{other_gaps_text}."
            )
        if detector.has_zeroed_start():
            return "The file is damaged: it starts with zeros, so its first frames may be missing."
        has_all_packets = 0 < self.stream.frames <= detector.video_packet_count
        if is_at_end and not has_all_packets and detector.has_zeroed_end():
            return f"The file is damaged: it ends with zeros, and {stop_description}."
        if self._damaged_packet_count or detector.has_zeroed_packet:
            return (
                f"The file is truncated or damaged, and frames may be missing: {stop_description}."
            )
        return None


def read_clip(path: str | Path) -> Iterator[tuple[float, ImageBuffer]]:
    """Yield the time and image of each frame of a video file."""
    with open_recording(Source("", str(path), "video")) as container:
        for _, t, image in RecordingReader(container).read_frames():
            yield t, image


def estimate_video_frames(source: Source, start_s: float, end_s: float | None) -> int | None:
    try:
        with open_recording(source) as container:
            stream = DecoderConfig().select_video_stream(container)
            duration_s = (container.duration or 0) / av.time_base
            frame_count = stream.frames or duration_s / get_frame_interval_s(stream)
    except StreamfaceError:
        return None  # The capture stage reports the error when it opens the file.
    if duration_s:
        frame_count *= max(0.0, min(end_s or duration_s, duration_s) - start_s) / duration_s
    return round(frame_count) or None
