"""The source stage, which decodes frames."""

import logging
import os
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from streamface.errors import StreamfaceError, UsageError
from streamface.frame import Frame, SourceRecord, SourceStatus, StreamState
from streamface.graph.planning.paths import INPUT_PATH
from streamface.graph.stage import SourceStage
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.prefetch import prefetch_frames
from streamface.media.sources import Source, list_image_paths, parse_source
from streamface.media.urls import redact_urls

if TYPE_CHECKING:
    from streamface.media.decoding import DecoderConfig

log = logging.getLogger(__name__)


class CaptureStage(SourceStage):
    """Decode a camera, a network stream, a video file or images."""

    provides = {"image"}

    source: Annotated[str, Meta(description="A camera, URL, video, image or directory")] = ""
    start_s: Annotated[float, Meta(ge=0, description="Skip a video file up to this time")] = 0.0
    end_s: Annotated[
        Annotated[float, Meta(gt=0)] | None, Meta(description="Stop at this stream time")
    ] = None
    size: Annotated[
        Annotated[str, Meta(pattern=r"^\d+x\d+$")] | None,
        Meta(description="Resolution to request from a local camera, as in 1280x720"),
    ] = None
    fps: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Frame rate to request from a local camera"),
    ] = None
    pixel_format: Annotated[
        str | None, Meta(description="Pixel format to request from a local camera, as in mjpeg")
    ] = None
    silence_s: Annotated[
        float, Meta(gt=0, description="A live source is offline after this long without data")
    ] = 3.0
    ca_file: Annotated[
        str | None,
        Meta(description="PEM certificates to trust for HTTPS and RTSPS, as a camera's"),
        INPUT_PATH,
    ] = None
    threads: Annotated[int, Meta(ge=0, le=64, description="Decoding threads; 0 is automatic")] = 0
    hardware: Annotated[
        str | None, Meta(description="Decode on this device type: cuda, videotoolbox, d3d11va...")
    ] = None

    def enabled(self) -> bool:
        if self.end_s is not None and self.end_s <= self.start_s:
            raise UsageError(
                f"The end ({self.end_s:g} s) is not after the start ({self.start_s:g} s). "
                "Both are measured from the start of the video."
            )
        return True

    def open(self) -> None:
        self._stop_event = threading.Event()
        self._warning: str | None = None

    def interrupt(self) -> None:
        self._stop_event.set()

    def read_frames(self) -> Iterator[SourceRecord]:
        # A copy without the image, so that the decoder's buffer is not retained.
        last_frame = Frame(self.context.source, live=self.context.live)
        try:
            source = replace(parse_source(self.source), name=self.context.source)
            with closing(self._read_source(source)) as records:
                for record in records:
                    if isinstance(record, Frame):
                        if self._stop_event.is_set():
                            break
                        if last_frame.index is None and not source.live:
                            yield _create_status(last_frame, "online")
                        last_frame = Frame(record.source, record.index, record.t, live=record.live)
                    yield record
        except StreamfaceError as error:
            yield _create_status(last_frame, "failed", redact_urls(str(error)))
        else:
            yield _create_status(
                last_frame, "ended", "interrupted" if self._stop_event.is_set() else self._warning
            )

    def _read_source(self, source: Source) -> Generator[SourceRecord]:
        if source.kind == "images":
            return self._read_images(source)
        from streamface.media.decoding import DecoderConfig

        decoder_config = DecoderConfig(self.threads, self.hardware)
        if source.live:
            return self._read_live(source, decoder_config)
        frames = self._read_video(source, decoder_config)
        # A prefetch thread that blocks on a pipe or on the network could not be stopped.
        is_on_disk = os.path.isfile(source.path or "")
        return prefetch_frames(frames) if is_on_disk and self.threads != 1 else frames

    def _read_live(self, source: Source, decoder_config: DecoderConfig) -> Generator[SourceRecord]:
        from streamface.media.cameras import CameraMode
        from streamface.media.connection import Connector
        from streamface.media.live import LiveReader

        camera_mode = CameraMode(self.size, self.fps, self.pixel_format)
        connector = Connector(
            source, decoder_config, camera_mode, self.ca_file, self.silence_s, self._stop_event
        )
        return LiveReader(source, connector, self.end_s, self._stop_event).read_frames()

    def _read_video(self, source: Source, decoder_config: DecoderConfig) -> Generator[Frame]:
        from streamface.media.files import RecordingReader, open_recording

        with open_recording(source, decoder_config, self.ca_file) as container:
            reader = RecordingReader(container, decoder_config)
            for index, t, image in reader.read_frames(self.start_s, self.end_s):
                yield _create_frame(source, index, t, image)
            self._warning = reader.damage

    def _read_images(self, source: Source) -> Generator[Frame]:
        from streamface.media.photos import read_photo
        from streamface.system.threads import THREAD_COUNT, map_in_threads

        paths = list_image_paths(source)
        index = 0
        for path, future in map_in_threads(read_photo, paths, self.threads or THREAD_COUNT):
            try:
                image = future.result()
            except StreamfaceError as error:
                if len(paths) == 1:
                    raise
                log.warning("%s", error)
                continue
            # A name that is not valid Unicode cannot be encoded in an event.
            file_name = path.name.encode(errors="replace").decode()
            yield _create_frame(source, index, float(index), image, file_name)
            index += 1
        if not index:
            raise StreamfaceError(
                f"No image in {source.label} can be read. Specify JPEG or PNG files."
            )
        if index < len(paths):
            self._warning = f"Skipped {len(paths) - index} of {len(paths)} images as unreadable."


def _create_frame(
    source: Source, index: int, t: float, image: ImageBuffer, file: str | None = None
) -> Frame:
    return Frame(source.name, index, t, time.time(), image.width, image.height, image, file=file)


def _create_status(
    last_frame: Frame, state: StreamState, reason: str | None = None
) -> SourceStatus:
    return SourceStatus(
        last_frame.source, state, reason, last_frame.index, last_frame.t, live=last_frame.live
    )
