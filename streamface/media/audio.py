"""Copies or transcodes a recording's audio into an output video."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer

from streamface.media.timeline import CLOCK_RESET_THRESHOLD_S

log = logging.getLogger(__name__)

_SAMPLE_RATE_HZ = 48_000
# Timestamps jitter. Only a larger difference from the sample count is a gap or an overlap.
_SYNC_TOLERANCE_S = 0.04
# Containers whose timestamps are reliable enough for packets to be copied.
_COPYABLE_FORMATS = ("mov", "matroska")


class AudioWriter:
    """Copies the audio packets if browsers support their codec, and transcodes them otherwise."""

    def __init__(
        self, source: InputContainer, output: OutputContainer, origin_s: float, is_webm: bool
    ) -> None:
        """`origin_s` is the source's timestamp of the output's first frame."""
        self._source, self._output, self._origin_s = source, output, origin_s
        self._stream = source.streams.audio[0]
        decoder = self._stream.codec_context
        self._encoder: av.AudioStream | None = None
        playable_codecs = ("opus", "vorbis") if is_webm else ("aac", "mp3")
        if decoder.codec.canonical_name in playable_codecs and source.format.name.startswith(
            _COPYABLE_FORMATS
        ):
            self._written_times_s = self._copy_packets(
                output.add_stream_from_template(self._stream)
            )
        else:
            layout = "mono" if decoder.channels == 1 else "stereo"
            codec = "libopus" if is_webm else "aac"
            self._encoder = cast(
                av.AudioStream, output.add_stream(codec, _SAMPLE_RATE_HZ, layout=layout)
            )
            self._written_times_s = self._encode_samples(self._encoder, layout)
        self._written_s = 0.0

    def write_until(self, end_s: float) -> None:
        while self._written_s < end_s:
            self._written_s = next(self._written_times_s, np.inf)

    def flush_until(self, end_s: float) -> None:
        self.write_until(end_s)
        if self._encoder:
            self._output.mux(self._encoder.encode(None))

    def _demux_packets(self) -> Iterator[av.Packet]:
        try:
            yield from self._source.demux(self._stream)
        except av.FFmpegError as error:
            log.warning("The audio stops at %.1f s: %s.", self._written_s, error.strerror)

    def _copy_packets(self, output_stream: av.AudioStream) -> Iterator[float]:
        """Mux the source's packets unchanged, yielding the end time of each in seconds."""
        tick_s = float(self._stream.time_base or 0)
        pts_offset, last_pts = round(self._origin_s / tick_s), -np.inf
        for packet in self._demux_packets():
            if packet.pts is None:
                continue
            pts = packet.pts - pts_offset
            end_pts = pts + (packet.duration or 0)
            # The last packet before time 0 is kept, because it primes the decoder.
            if end_pts >= 0 and pts > last_pts:
                packet.pts = packet.dts = last_pts = pts
                packet.stream = output_stream
                self._output.mux(packet)
                yield end_pts * tick_s

    def _encode_samples(self, encoder: av.AudioStream, layout: str) -> Iterator[float]:
        sample_count = 0
        for samples in self._fill_gaps(layout):
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
            frame.rate, frame.time_base = _SAMPLE_RATE_HZ, Fraction(1, _SAMPLE_RATE_HZ)
            frame.pts = sample_count
            self._output.mux(encoder.encode(frame))
            sample_count += frame.samples
            yield sample_count / _SAMPLE_RATE_HZ

    def _fill_gaps(self, layout: str) -> Iterator[np.ndarray]:
        """Yield contiguous samples from time 0, with silence inserted in timestamp gaps."""
        sample_count, last_timestamp_s = 0, -np.inf
        for timestamp_s, samples in self._decode_samples(layout):
            if timestamp_s is not None:
                if timestamp_s < last_timestamp_s - CLOCK_RESET_THRESHOLD_S:
                    self._origin_s = timestamp_s - sample_count / _SAMPLE_RATE_HZ
                last_timestamp_s = timestamp_s
                gap_samples = round((timestamp_s - self._origin_s) * _SAMPLE_RATE_HZ) - sample_count
                if not sample_count or abs(gap_samples) > _SYNC_TOLERANCE_S * _SAMPLE_RATE_HZ:
                    samples = samples[:, max(0, -gap_samples) :]
                    for offset in range(0, gap_samples, 1024):
                        yield np.zeros((len(samples), min(1024, gap_samples - offset)), np.float32)
                    sample_count += max(0, gap_samples)
            if samples.size:
                sample_count += samples.shape[1]
                yield samples

    def _decode_samples(self, layout: str) -> Iterator[tuple[float | None, np.ndarray]]:
        resamplers: dict[tuple, av.AudioResampler] = {}
        for packet in self._demux_packets():
            try:
                frames = packet.decode()
            except av.FFmpegError:
                continue  # A damaged packet becomes a gap.
            for frame in frames:
                assert isinstance(frame, av.AudioFrame)
                # Broadcasts switch between stereo and surround, and a resampler's input is fixed.
                input_format = (frame.format.name, frame.layout.name, frame.rate)
                if input_format not in resamplers:
                    resamplers[input_format] = av.AudioResampler("fltp", layout, _SAMPLE_RATE_HZ)
                timestamp_s, frame.pts = frame.time, None
                if chunks := resamplers[input_format].resample(frame):
                    yield timestamp_s, np.hstack([chunk.to_ndarray() for chunk in chunks])
