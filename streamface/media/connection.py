"""One connection to a camera or a network stream, from opening to its end or timeout."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import cast

import av
from av.container import InputContainer
from av.format import Flags

from streamface.errors import StreamfaceError
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.cameras import (
    CameraInput,
    CameraMode,
    resolve_camera_input,
    split_camera_location,
)
from streamface.media.convert import FrameConverter
from streamface.media.decoding import DecoderConfig, get_frame_interval_s
from streamface.media.directshow import FOURCC_CODES, read_compressed_camera
from streamface.media.network import UrlOpener
from streamface.media.sources import Source
from streamface.media.timeline import Timeline

# Added to the timeout while a camera powers up, or a key frame or an HLS segment is due.
EXTRA_TIMEOUT_S = 15.0

_POLL_INTERVAL_S = 0.002
# Probing a stream for its frame rate would only delay the first frame.
_STREAM_OPTIONS = {"fpsprobesize": "0", "analyzeduration": "1000000"}
# What decoders return for a damaged packet. The next key frame repairs the image.
_PACKET_ERRORS = (av.InvalidDataError, av.ArgumentError, av.PatchWelcomeError, av.PermissionError)


class Connector:
    """Connects to one live source, any number of times."""

    def __init__(
        self,
        source: Source,
        decoder_config: DecoderConfig,
        mode: CameraMode,
        ca_file: str | None,
        timeout_s: float,
        stop_event: threading.Event,
    ) -> None:
        self.timeout_s = timeout_s
        self.is_finite = False
        """Whether the source is a recording or a photo, whose frames a reconnect would repeat."""
        self._source = source
        self._decoder_config = decoder_config
        self._mode = mode
        self._stop_event = stop_event
        self._camera: CameraInput | None = None
        self._opener: UrlOpener | None = None
        if source.kind != "camera":
            self._opener = UrlOpener(source.location, decoder_config, ca_file)
            if ".m3u8" in self._opener.url.path_and_query:
                self.timeout_s += EXTRA_TIMEOUT_S

    def read_images(self, is_first_attempt: bool) -> Generator[tuple[float, ImageBuffer]]:
        """Connect, and yield images with times from 0. Raises `TimeoutError` on a stall."""
        if self._opener is None and self._camera is None:
            driver, camera_name = split_camera_location(self._source.location)
            if driver == "dshow" and self._mode.pixel_format in FOURCC_CODES:
                yield from read_compressed_camera(
                    camera_name, self._mode, self.timeout_s, self._stop_event
                )
                return
            self._camera = resolve_camera_input(driver, camera_name, self._mode)
        with self._open_container(is_first_attempt) as container:
            yield from self._convert_frames(container)

    def _open_container(self, is_first_attempt: bool) -> InputContainer:
        # Servers are slow to reject a password.
        open_timeout_s = self.timeout_s * (2 if is_first_attempt else 1)
        if self._camera:
            open_timeout_s += EXTRA_TIMEOUT_S
        started_at = time.monotonic()
        try:
            if self._camera:
                return self._open_camera(self._camera, open_timeout_s)
            assert self._opener
            return self._opener.open(open_timeout_s, self.timeout_s, _STREAM_OPTIONS)
        except av.FFmpegError as error:
            # RTSP reports a timeout as invalid data.
            is_timeout = time.monotonic() - started_at >= open_timeout_s
            if is_timeout and not isinstance(error, av.HTTPClientError):
                raise TimeoutError from None
            raise

    def _open_camera(self, camera: CameraInput, open_timeout_s: float) -> InputContainer:
        try:
            av.ContainerFormat(camera.driver, "r")
        except ValueError:
            raise StreamfaceError(
                f"This system has no {camera.driver} cameras. See `streamface devices`."
            ) from None
        return self._decoder_config.open_container(
            camera.device,
            format=camera.driver,
            container_options=camera.options,
            timeout=(open_timeout_s, self.timeout_s),
        )

    def _convert_frames(self, container: InputContainer) -> Iterator[tuple[float, ImageBuffer]]:
        stream = self._decoder_config.select_video_stream(container, live=True)
        format_name = container.format.name
        # MJPEG and elementary streams have no timestamps: FFmpeg would assume 25 fps.
        has_timestamps = format_name != "mpjpeg" and not (
            container.format.flags & cast(int, Flags.no_timestamps.value)
            or format_name.endswith("_pipe")
        )
        # Any HTTP or FTP URL may serve a finite recording or a single photo.
        self.is_finite = format_name == "lavfi" or (
            self._source.location.lower().startswith(("http", "ftp"))
            and bool(container.size if format_name.endswith("_pipe") else container.duration)
            and format_name != "mpjpeg"
        )
        is_paced = self.is_finite or format_name == "hls"
        converter = FrameConverter(stream)
        tick_s = float(stream.time_base or 0)
        frame_interval_s = get_frame_interval_s(stream) if has_timestamps else 1e-3
        timeline = Timeline(frame_interval_s, max_gap_s=self.timeout_s + EXTRA_TIMEOUT_S)
        started_at = time.monotonic()
        with closing(self._decode_frames(container, stream)) as frames:
            for frame in frames:
                timestamp_s = None if frame.pts is None else frame.pts * tick_s
                t = timeline.add_timestamp(timestamp_s if has_timestamps else time.monotonic())
                image = converter(frame)
                if is_paced:
                    self._stop_event.wait(started_at + t - time.monotonic())
                yield t, image

    def _decode_frames(
        self, container: InputContainer, stream: av.VideoStream
    ) -> Generator[av.VideoFrame]:
        # Raw V4L2 packets point into device buffers, which closing the container unmaps.
        must_copy = "v4l2" in container.format.name and stream.codec_context.name == "rawvideo"
        packets = cast(Generator[av.Packet], container.demux())
        last_frame_at = time.monotonic()
        poll_timeout_s = self.timeout_s + EXTRA_TIMEOUT_S
        try:
            while not self._stop_event.is_set():
                requested_at = time.monotonic()
                try:
                    packet = _copy_packet(next(packets)) if must_copy else next(packets)
                except StopIteration:
                    yield from stream.decode(None)
                    return
                except av.BlockingIOError:
                    # A camera has no frame yet. The error ends PyAV's iterator.
                    if requested_at - last_frame_at > poll_timeout_s:
                        raise TimeoutError from None
                    self._stop_event.wait(_POLL_INTERVAL_S)
                    packets = cast(Generator[av.Packet], container.demux())
                    continue
                # On a timeout FFmpeg first returns its parser's buffer, and would then wait again.
                now = time.monotonic()
                if (
                    now - requested_at >= self.timeout_s
                    or now - last_frame_at > self.timeout_s + EXTRA_TIMEOUT_S
                ):
                    raise TimeoutError
                # V4L2 returns a damaged frame as an empty packet, which would end the decoder.
                if packet.stream is not stream or not packet.size:
                    continue
                try:
                    frames = stream.decode(packet)
                except _PACKET_ERRORS:
                    continue
                if frames:
                    yield from frames
                    last_frame_at, poll_timeout_s = time.monotonic(), self.timeout_s
        finally:
            packets.close()  # The generator references the last packet.


def _copy_packet(packet: av.Packet) -> av.Packet:
    copy: av.Packet = av.Packet(packet.size)
    copy.update(packet)
    copy.stream, copy.pts, copy.dts = packet.stream, packet.pts, packet.dts
    return copy
