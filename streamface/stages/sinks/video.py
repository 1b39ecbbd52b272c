"""The stage that writes the overlay to a file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from streamface.errors import UsageError
from streamface.exporters.files import translate_write_errors
from streamface.exporters.stage_outputs import OutputFiles
from streamface.frame import Frame, SourceStatus
from streamface.graph.planning.paths import OUTPUT_PATH, expand_template, has_source_placeholder
from streamface.graph.stage import Stage

if TYPE_CHECKING:
    from streamface.imaging.image_buffer import ImageBuffer
    from streamface.media.writer import VideoWriter

_VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


class VideoStage(Stage):
    """Write the overlay to a video, with the timestamps and audio of its source."""

    needs = {"overlay"}
    side_branch = True
    manages_outputs = True

    path: Annotated[
        str | None,
        Meta(description="An .mp4, .mov, .mkv or .webm; for one image, a .jpg or .png"),
        OUTPUT_PATH,
    ] = None
    crf: Annotated[
        int,
        Meta(
            ge=1,
            le=51,
            description="Constant rate factor: lower gives higher quality and larger files",
        ),
    ] = 22
    preset: Annotated[
        Literal["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow"],
        Meta(description="H.264 encoder preset: slower gives smaller files"),
    ] = "veryfast"

    def enabled(self) -> bool:
        if not self.path:
            return False
        if Path(self.path).suffix.lower() not in _VIDEO_SUFFIXES + _PHOTO_SUFFIXES:
            raise UsageError(
                f"Cannot write a video named {self.path}. "
                f"Use one of the suffixes {', '.join(_VIDEO_SUFFIXES)}."
            )
        if len(self.context.sources) > 1 and not has_source_placeholder(self.path):
            raise UsageError(
                f"Several sources cannot share {self.path}. "
                "Put {source} in the name, as in 'out/{source}.mp4'."
            )
        return True

    def open(self) -> None:
        self._files = OutputFiles(str(self.path), self.context)
        self._final_path = expand_template(str(self.path), self.context.source)
        self._is_photo = self._final_path.suffix.lower() in _PHOTO_SUFFIXES
        self._writer: VideoWriter | None = None

    def process(self, frame: Frame) -> None:
        from streamface.drawing.canvas import to_yuv420

        assert frame.overlay is not None
        with translate_write_errors(self._final_path):
            if self._is_photo:
                self._write_photo(frame.overlay, frame)
                return
            self._writer = self._writer or self._create_writer(frame)
            self._writer.write(to_yuv420(frame.overlay), frame.index or 0, frame.t or 0.0)

    def stream_changed(self, status: SourceStatus) -> None:
        if status.is_final:
            self._close_writer()
        self._files.stream_changed(status)

    def close(self) -> None:
        try:
            self._close_writer()
        finally:
            self._files.close(self.run_failed)

    def _create_writer(self, frame: Frame) -> VideoWriter:
        from streamface.media.writer import EncoderConfig, VideoWriter

        path = self._files.get_working_path(frame.source)
        source_path = self.context.inputs.get(frame.source)
        # The writer reopens the source to copy its audio, which is impossible for a pipe.
        can_reopen_source = source_path and not frame.file and os.path.isfile(source_path)
        encoder_config = EncoderConfig(self.crf, self.preset)
        return VideoWriter(
            path, encoder_config, frame.live, source_path if can_reopen_source else None
        )

    def _close_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with translate_write_errors(self._final_path):
                writer.close()

    def _write_photo(self, image: ImageBuffer, frame: Frame) -> None:
        import cv2

        if frame.index or not frame.file:
            raise UsageError(f"{self._final_path} can contain only one image. Write an .mp4.")
        _, encoded_image = cv2.imencode(self._final_path.suffix, image.bgr())
        self._files.get_working_path(frame.source).write_bytes(encoded_image.tobytes())
