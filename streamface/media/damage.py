"""Detection of damaged byte ranges that a demuxer skips without reporting an error."""

import os
from itertools import pairwise
from typing import NamedTuple

import av
from av.container import InputContainer

_MIN_SKIPPED_BYTES = 256
# Parsers and frame reordering separate a skipped range from its timestamp gap by some packets.
_MAX_PACKET_DISTANCE = 64
_SAMPLE_BYTES = 256 * 1024
# A shorter range without zeros may be metadata or an alpha channel.
_LARGE_RANGE_BYTES = 64 * 1024
# These formats have no padding between packets.
_UNPADDED_FORMATS = ("matroska,webm", "flv")
# Elementary streams that do not use zero stuffing to keep the bit rate constant.
_UNSTUFFED_ELEMENTARY_FORMATS = ("h264", "hevc", "m4v", "mjpeg", "jpeg_pipe")


class _Interval(NamedTuple):
    span: range
    """Bytes or timestamp ticks."""
    packet_index: int


class DamageDetector:
    """Tracks the byte positions and timestamps of a recording's packets.

    A timestamp gap alone may be a variable frame rate, and skipped bytes alone may be an index or
    padding. Frames are lost where the two coincide, or where zeros begin or end the file.
    """

    def __init__(
        self,
        container: InputContainer,
        stream: av.VideoStream,
        frame_interval_s: float,
        path: str | None,
    ) -> None:
        """`path` is None for a URL or a pipe."""
        self._format = container.format.name
        self._is_elementary_stream = self._format in (*_UNSTUFFED_ELEMENTARY_FORMATS, "mpegvideo")
        self._path = path
        self._video_index = stream.index
        self._tick_s = float(stream.time_base or 1)
        self._max_interval_ticks = 1.5 * frame_interval_s / self._tick_s
        self._first_dts = 0
        self._last_dts: int | None = None
        self._end_position: int | None = None
        self._last_size = 0
        self._skipped_range: _Interval | None = None
        self._gap: _Interval | None = None
        self._first_positions: list[int] = []
        self.video_packet_count = 0
        self.has_zeroed_packet = False
        self.gaps: list[tuple[float, float]] = []
        """The start and end of each interval whose frames are lost, in seconds."""

    def add_packet(self, packet: av.Packet) -> None:
        position, end_position = packet.pos, self._end_position
        if position is not None:
            if end_position is not None and position - end_position >= _MIN_SKIPPED_BYTES:
                self._skipped_range = self._select_longer_interval(
                    self._skipped_range, range(end_position, position)
                )
                self._match_gap()
            if len(self._first_positions) < _MAX_PACKET_DISTANCE:
                self._first_positions.append(position)
            end_position = max(position, end_position or 0)
        if end_position is not None:
            self._end_position = end_position + packet.size
        if packet.stream_index == self._video_index:
            self._add_video_packet(packet)

    def has_zeroed_start(self) -> bool:
        return self._read_sample(range(_MIN_SKIPPED_BYTES)) == bytes(_MIN_SKIPPED_BYTES)

    def has_zeroed_end(self) -> bool:
        """Whether zeros follow the last packet. Valid once all packets were added."""
        if self._path is None or self._end_position is None:
            return False
        file_size = os.path.getsize(self._path)
        # Recorders round a file up to a block size.
        zero_count = max(_MIN_SKIPPED_BYTES, file_size // 50)
        if (
            file_size - self._end_position < zero_count
            and self._format not in _UNSTUFFED_ELEMENTARY_FORMATS
        ):
            return False
        return not any(self._read_sample(range(max(0, file_size - zero_count), file_size)))

    def _add_video_packet(self, packet: av.Packet) -> None:
        self.video_packet_count += 1
        if self._is_elementary_stream:
            # A parser appends zeros to the frame before them. Trailing zeros may be stuffing.
            zero_count = max(_MIN_SKIPPED_BYTES, self._last_size or packet.size)
            if packet.size > zero_count and bytes(zero_count) in bytes(packet).rstrip(b"\0"):
                self.has_zeroed_packet = True
            self._last_size = packet.size
        if (dts := packet.dts) is None:
            return
        if self._last_dts is None:
            self._first_dts = dts
        elif dts - self._last_dts > self._max_interval_ticks:
            self._gap = self._select_longer_interval(self._gap, range(self._last_dts, dts))
            self._match_gap()
        self._last_dts = dts

    def _select_longer_interval(
        self, previous_interval: _Interval | None, span: range
    ) -> _Interval:
        """Return `previous_interval` if it is recent and longer than `span`, else `span`."""
        if (
            previous_interval
            and self._is_recent(previous_interval)
            and len(previous_interval.span) >= len(span)
        ):
            return previous_interval
        return _Interval(span, self.video_packet_count)

    def _is_recent(self, interval: _Interval) -> bool:
        return self.video_packet_count - interval.packet_index <= _MAX_PACKET_DISTANCE

    def _match_gap(self) -> None:
        skipped_range, gap = self._skipped_range, self._gap
        if skipped_range and gap and self._is_recent(skipped_range) and self._is_recent(gap):
            self._skipped_range = None
            if self._is_damaged(skipped_range.span):
                start, stop = gap.span.start - self._first_dts, gap.span.stop - self._first_dts
                self.gaps.append((start * self._tick_s, stop * self._tick_s))
                self._gap = None

    def _is_damaged(self, skipped_range: range) -> bool:
        is_large = len(skipped_range) >= _LARGE_RANGE_BYTES
        is_unpadded = self._format in _UNPADDED_FORMATS
        if self._path is None:
            return is_large or is_unpadded
        if is_large and is_unpadded:
            return True
        zero_count = _MIN_SKIPPED_BYTES
        if self._format == "asf":  # It pads its fixed-size packets with zeros.
            positions = sorted(set(self._first_positions))
            zero_count = min((b - a for a, b in pairwise(positions)), default=zero_count)
            # After damage, FFmpeg assigns the next frames the position of an earlier packet.
            skipped_range = range(skipped_range.start, skipped_range.stop + 2 * zero_count)
        return bytes(zero_count) in self._read_sample(skipped_range)

    def _read_sample(self, byte_range: range) -> bytes:
        if self._path is None:
            return b""
        with open(self._path, "rb") as file:
            file.seek(byte_range.start + max(0, len(byte_range) - _SAMPLE_BYTES) // 2)
            return file.read(min(len(byte_range), _SAMPLE_BYTES))
