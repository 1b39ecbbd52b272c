"""Opens containers and configures their decoders, for both files and live streams."""

from dataclasses import dataclass
from typing import Any

import av
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.container import InputContainer
from av.stream import Disposition

from streamface.errors import StreamfaceError, UsageError
from streamface.media.convert import MAX_FRAME_PIXELS, check_frame_size
from streamface.system.resources import get_cpu_count

# FFmpeg would render text files as scrolling video.
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}
_CPU_COUNT = get_cpu_count()
# Below this size, passing frames between threads costs more than it saves.
_MIN_THREADED_PIXELS = 500_000
# Frame threads often block on one another, so more threads than cores are needed.
_DEFAULT_THREAD_COUNT = min(_CPU_COUNT, 8) + 3 if _CPU_COUNT > 1 else 1


@dataclass(frozen=True)
class DecoderConfig:
    """The `threads` and `hardware` options of the capture stage."""

    threads: int = 0
    """0 selects the thread count by frame size."""
    hardware: str | None = None
    """An FFmpeg device type."""

    def open_container(self, location: str, **arguments: Any) -> InputContainer:
        if self.hardware is None:
            return av.open(location, "r", **arguments)
        accelerator = self._create_accelerator(self.hardware)
        try:
            return av.open(location, "r", hwaccel=accelerator, **arguments)
        except RuntimeError:
            raise StreamfaceError(
                f"'{self.hardware}' cannot decode this video. Unset capture.hardware."
            ) from None

    def select_video_stream(self, container: InputContainer, live: bool = False) -> av.VideoStream:
        """Return the main video stream, with its decoder configured."""
        streams = [
            stream
            for stream in container.streams.video
            if not stream.disposition & Disposition.attached_pic
        ]
        if not streams or container.format.name in _TEXT_FORMATS:
            contents = "audio but no video" if container.streams.audio else "no video"
            raise StreamfaceError(f"It contains {contents}. Specify a video or an image.")
        best_stream = container.streams.best("video")
        stream = next((stream for stream in streams if stream is best_stream), streams[0])
        decoder = stream.codec_context
        if decoder is None:
            raise StreamfaceError("FFmpeg has no decoder for its video. Convert it to H.264.")
        check_frame_size(decoder.width, decoder.height)
        decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        # Each frame thread adds a frame of latency, so live streams default to 1 thread.
        is_large = decoder.width * decoder.height >= _MIN_THREADED_PIXELS
        default_thread_count = _DEFAULT_THREAD_COUNT if is_large and not live else 1
        decoder.thread_count = self.threads or default_thread_count
        decoder.thread_type = "AUTO"
        return stream

    @staticmethod
    def _create_accelerator(device_type: str) -> HWAccel:
        if device_type not in hwdevices_available():
            raise UsageError(
                f"This FFmpeg has no hardware decoder '{device_type}'. "
                f"Set capture.hardware to one of: {', '.join(hwdevices_available())}."
            )
        accelerator = HWAccel(device_type, allow_software_fallback=False)
        try:
            # Create the device first, so that its error is not attributed to the source.
            accelerator.create(av.Codec("h264", "r"))
        except av.FFmpegError, NotImplementedError:
            raise StreamfaceError(
                f"No '{device_type}' device could be started. "
                "Check its driver, or unset capture.hardware."
            ) from None
        return accelerator


def get_frame_interval_s(stream: av.VideoStream) -> float:
    """Return the nominal frame interval. Headers with no frame rate report the clock rate."""
    fps = float(stream.guessed_rate or 0)
    return 1 / fps if 0 < fps < 1000 else 1 / 25
