"""Compressed modes of Windows cameras, through OpenCV's DirectShow backend.

FFmpeg selects such a mode only by a field that PyAV cannot set before it opens the device.
"""

import threading
import time
from collections.abc import Generator

from streamface.errors import StreamfaceError
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.cameras import CameraMode, find_camera
from streamface.media.timeline import Timeline

FOURCC_CODES = {"mjpeg": b"MJPG", "h264": b"H264"}

_RETRY_DELAY_S = 0.01


def read_compressed_camera(
    name: str, mode: CameraMode, timeout_s: float, stop_event: threading.Event
) -> Generator[tuple[float, ImageBuffer]]:
    """Yield images with arrival times. Raises `TimeoutError` after `timeout_s` with no image."""
    import cv2

    # Both libraries list cameras in the order of DirectShow's device enumerator.
    capture = cv2.VideoCapture(int(find_camera(name, "dshow").source), cv2.CAP_DSHOW)
    try:
        if not capture.isOpened():
            raise StreamfaceError("DirectShow cannot open the camera. Close programs that use it.")
        if mode.size:
            width, height = map(int, mode.size.split("x"))
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        if mode.fps:
            capture.set(cv2.CAP_PROP_FPS, mode.fps)
        # Setting the size or the rate resets the format, so the format comes last.
        fourcc = int.from_bytes(FOURCC_CODES[mode.pixel_format or ""], "little")
        capture.set(cv2.CAP_PROP_FOURCC, fourcc)
        if capture.get(cv2.CAP_PROP_FOURCC) != fourcc:
            raise StreamfaceError(
                f"It has no {mode.pixel_format} mode. Check capture.pixel_format and capture.size."
            )
        timeline, last_image_at = Timeline(1e-3), time.monotonic()
        while not stop_event.is_set():
            has_image, pixels = capture.read()
            if has_image:
                last_image_at = time.monotonic()
                yield timeline.add_timestamp(last_image_at), ImageBuffer.from_array(pixels)
            elif time.monotonic() - last_image_at > timeout_s:
                raise TimeoutError
            else:
                stop_event.wait(_RETRY_DELAY_S)
    finally:
        capture.release()
