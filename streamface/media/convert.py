"""Converts decoded frames to images with their display size, orientation and tone range."""

import math
import struct
from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorRange, ColorTrc, VideoReformatter

from streamface.errors import StreamfaceError
from streamface.imaging.image_buffer import ImageBuffer

MAX_FRAME_PIXELS = 8192 * 8192

# Values of FFmpeg's AVColorSpace.
BT709, UNSPECIFIED, BT601, BT2020 = 1, 2, 6, 9

_NATIVE_FORMATS = ("yuv420p", "yuvj420p")


def check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise StreamfaceError(
            f"Frames of {width}x{height} are over the limit of {MAX_FRAME_PIXELS:,} pixels. "
            "Scale the video down."
        )


def get_plane_arrays(frame: av.VideoFrame) -> tuple[np.ndarray, ...]:
    """Return array views of the planes of an 8-bit `frame`. They hold a reference to it."""
    arrays = []
    for plane in frame.planes:
        stride = plane.line_size
        shape = (plane.height, plane.width)
        array = np.ndarray(shape, np.uint8, plane, 0, (abs(stride), 1))  # type: ignore[arg-type]
        arrays.append(array if stride > 0 else array[::-1].copy())
    return tuple(arrays)


class FrameConverter:
    """Applies pixel aspect, display matrix and tone mapping. Plain yuv420p is not copied."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._reformatter = VideoReformatter()
        self._geometry: tuple[int, int, str] | None = None
        self._display_matrix = (1.0, 0.0, 0.0, 1.0)

    def __call__(self, frame: av.VideoFrame) -> ImageBuffer:
        geometry = (frame.width, frame.height, frame.format.name)
        if geometry != self._geometry:
            self._configure_conversion(frame)
            self._geometry = geometry
        if self._reformat_options:
            frame = self._reformatter.reformat(frame, **self._reformat_options)
        planes = get_plane_arrays(frame)
        if self._hdr_transfer:
            planes = _apply_tone_mapping(planes, self._hdr_transfer)
        if self._display_matrix != (1, 0, 0, 1):
            planes = tuple(_transform_plane(plane, *self._display_matrix) for plane in planes)
        return ImageBuffer(planes, "yuv420", self._is_full_range, self._is_bt709)

    def _configure_conversion(self, frame: av.VideoFrame) -> None:
        # The container's aspect ratio overrides the codec's, but only for the first frame size.
        aspect_source = self._stream.codec_context if self._geometry else self._stream
        width = max(1, round(frame.width * float(aspect_source.sample_aspect_ratio or 1)))
        check_frame_size(width, frame.height)
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
            # Scaling in the matrix is already part of the pixel aspect.
            x_scale, y_scale = math.hypot(a, c), math.hypot(b, d)
            if x_scale and y_scale:
                self._display_matrix = (a / x_scale, b / y_scale, c / x_scale, d / y_scale)

        format_name = frame.format.name
        is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
        self._hdr_transfer = frame.color_trc if is_hdr else 0
        is_yuv = format_name.startswith(("yu", "nv", "uy", "p0", "p2"))
        is_full_range = frame.color_range == ColorRange.JPEG or format_name.startswith("yuvj")
        self._is_full_range = is_full_range and is_yuv and not is_hdr
        self._is_bt709 = is_yuv and (
            frame.colorspace in (BT709, BT2020)
            or (frame.colorspace == UNSPECIFIED and frame.height >= 720 and not is_full_range)
        )
        self._reformat_options: dict = {}
        if (
            format_name not in _NATIVE_FORMATS
            or width != frame.width
            or is_full_range != self._is_full_range
        ):
            is_input_full_range = is_full_range or not is_yuv
            self._reformat_options = {
                "width": width,
                "format": "yuv420p",
                "src_color_range": ColorRange.JPEG if is_input_full_range else ColorRange.MPEG,
                "dst_color_range": ColorRange.JPEG if self._is_full_range else ColorRange.MPEG,
                "dst_colorspace": None if is_yuv else "ITU601",
                "threads": 1,
            }


def _transform_plane(plane: np.ndarray, a: float, b: float, c: float, d: float) -> np.ndarray:
    """Move the pixel at (x, y) to (a x + c y, b x + d y), about the centre."""
    import cv2

    if min(abs(a), abs(b)) > 0.01:
        center = (np.array(plane.shape[::-1]) - 1) / 2
        linear_map = np.array([[a, c], [b, d]])
        warp = np.column_stack([linear_map, center - linear_map @ center])
        return cv2.warpAffine(plane, warp, plane.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    if abs(b) > abs(a):
        plane, a, d = cv2.transpose(plane), c, b
    if a < 0 or d < 0:
        plane = cv2.flip(plane, -1 if a < 0 and d < 0 else int(a < 0))
    return plane


def _apply_tone_mapping(planes: tuple[np.ndarray, ...], transfer: int) -> tuple[np.ndarray, ...]:
    import cv2

    luma_lut, chroma_lut = _compute_tone_luts(transfer)
    return (
        cv2.LUT(planes[0], luma_lut),
        cv2.LUT(planes[1], chroma_lut),
        cv2.LUT(planes[2], chroma_lut),
    )


@cache
def _compute_tone_luts(transfer: int) -> tuple[np.ndarray, np.ndarray]:
    """Return limited-range LUTs from BT.2100 to SDR: exact for luma, approximate for chroma."""
    codes = np.arange(256.0)
    signal = np.clip((codes - 16) / 219, 0, 1)
    if transfer == ColorTrc.SMPTE2084:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        nits, saturation = 10_000 * ratio ** (1 / 0.1593017578125), 2.2
    else:
        upper_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits, saturation = 1000 * np.where(signal < 0.5, signal**2 / 3, upper_segment) ** 1.2, 1.5
    # Reference white is 203 nits. Highlights are compressed above half of that.
    relative_luminance = nits / 203
    relative_luminance = np.where(
        relative_luminance < 0.5, relative_luminance, 1 - 0.25 / np.maximum(relative_luminance, 0.5)
    )
    luma_lut = 16 + 219 * relative_luminance ** (1 / 2.4)
    chroma_lut = np.clip(128 + (codes - 128) * saturation, 16, 240)
    return luma_lut.round().astype(np.uint8), chroma_lut.round().astype(np.uint8)
