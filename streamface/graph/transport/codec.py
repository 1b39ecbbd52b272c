"""Encodes records as msgpack. Pixels go in the ring buffer if they fit, else in the message."""

import copy
import logging
import math
import mmap
import os
from typing import Any

import msgspec
import numpy as np

from streamface.errors import StreamfaceError
from streamface.frame import Frame, SourceRecord
from streamface.graph.planning.ordering import EVENTS
from streamface.graph.planning.plan import GRAY, IMAGE, OVERLAY
from streamface.graph.transport.ring_buffer import Lease, RingBuffer, release_lease
from streamface.imaging.image_buffer import ImageBuffer, PixelLayout

log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 1 << 30
_ARRAY_EXTENSION, _IMAGE_EXTENSION = 1, 2


class Ack(msgspec.Struct, array_like=True):
    """Acknowledges a source's frames, up to and including `index`."""

    source: str
    index: int
    side_branch: bool = False


class WorkerMessage(msgspec.Struct, array_like=True):
    records: list[SourceRecord] = []
    acks: list[Ack] = []
    finished_sources: list[str] = []
    """The sources that will send no more records."""


class _EncodedImage(msgspec.Struct, array_like=True):
    layout: PixelLayout
    full_range: bool
    bt709: bool
    plane_shapes: list[tuple[int, ...]]
    lease: Lease | None
    inline_pixels: bytes = b""


class _LeasedImage(ImageBuffer):
    """An image in a ring buffer. The receiver releases its lease, unless it forwards the image."""

    encoded_image: _EncodedImage | None
    """None once the image is forwarded or released."""


class MalformedMessageCounter:
    """Logs a warning each time that the count reaches a power of two."""

    def __init__(self) -> None:
        self._count = 0

    def record_message(self, cause: object) -> None:
        self._count += 1
        if self._count.bit_count() == 1:
            log.warning("Dropped a malformed message (%d so far): %s", self._count, cause)


class FrameCodec:
    def __init__(
        self, buffer: mmap.mmap | None = None, ring_buffer: RingBuffer | None = None
    ) -> None:
        self._buffer = buffer
        self._ring_buffer = ring_buffer
        self._received_images: list[_LeasedImage] = []
        self._encode_value = msgspec.msgpack.Encoder(enc_hook=self._encode_extension).encode
        self._decode_message = msgspec.msgpack.Decoder(
            WorkerMessage, ext_hook=self._decode_extension, dec_hook=_coerce_array, strict=False
        ).decode
        self._decode_image = msgspec.msgpack.Decoder(_EncodedImage).decode
        self._decode_array = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], bytes]).decode
        self.encoded_pixel_bytes = 0
        """The total size of the images encoded so far."""

    def encode_record(self, record: SourceRecord, required_inputs: frozenset[str]) -> msgspec.Raw:
        """Encode a copy of `record`, with only the images and events in `required_inputs`."""
        record = copy.copy(record)
        if EVENTS not in required_inputs:
            record.events = []
        if isinstance(record, Frame):
            self._prepare_frame(record, required_inputs)
        try:
            return msgspec.Raw(self._encode_value(record))
        except (TypeError, OverflowError, UnicodeError, RecursionError) as error:
            raise StreamfaceError(
                f"A value that a stage added to frame {record.index} of {record.source} cannot be "
                f"serialized: {error}. Use numbers, text, lists, dictionaries and NumPy arrays."
            ) from None

    def encode_message(
        self, records: list[msgspec.Raw], acks: list[Ack], finished_sources: list[str]
    ) -> bytes:
        return self._encode_value((records, acks, finished_sources))

    def decode_message(self, payload: bytes) -> WorkerMessage:
        """An invalid `payload` is a fatal error, because dropping it would lose frames."""
        try:
            message = self._decode_message(payload)
        except (msgspec.DecodeError, TypeError, ValueError, RecursionError) as error:
            raise StreamfaceError(
                f"A stage set a frame field to a value of the wrong type: {error}. "
                "See the fields of streamface.Frame and streamface.Face."
            ) from None
        for record in message.records:
            if record.events:
                from streamface.events.schema import from_dict

                record.events = list(map(from_dict, record.events))
        return message

    def release_received_images(self) -> None:
        """Release the leases of the images that were decoded and not forwarded."""
        for image in self._received_images:
            if image.encoded_image and image.encoded_image.lease and self._buffer:
                release_lease(self._buffer, image.encoded_image.lease)
            image.encoded_image = None
        self._received_images.clear()

    def detach_memory(self) -> None:
        self._buffer = self._ring_buffer = None
        self._received_images.clear()

    def _prepare_frame(self, frame: Frame, required_inputs: frozenset[str]) -> None:
        if frame.image is not None and IMAGE not in required_inputs:
            frame.image = self._reduce_to_gray(frame.image) if GRAY in required_inputs else None
        if OVERLAY not in required_inputs:
            frame.overlay = None
        for face in frame.faces:  # Plugins often set these tuples to arrays.
            if isinstance(face.box, np.ndarray):
                face.box = tuple(face.box.tolist())
            if isinstance(face.position, np.ndarray):
                face.position = tuple(face.position.tolist())

    def _reduce_to_gray(self, image: ImageBuffer) -> ImageBuffer:
        if self._has_lease(image):  # Forwarding all planes costs no copy.
            return image
        return ImageBuffer((image.gray,), "gray", image.full_range, image.bt709)

    def _has_lease(self, image: ImageBuffer) -> bool:
        return self._buffer is not None and getattr(image, "encoded_image", None) is not None

    def _encode_extension(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            array_fields = (value.dtype.str, value.shape, value.tobytes())
            return msgspec.msgpack.Ext(_ARRAY_EXTENSION, msgspec.msgpack.encode(array_fields))
        if isinstance(value, ImageBuffer):
            encoded_image = self._encode_image(value)
            return msgspec.msgpack.Ext(_IMAGE_EXTENSION, msgspec.msgpack.encode(encoded_image))
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise TypeError(f"unsupported type {type(value).__name__}")

    def _encode_image(self, image: Any) -> _EncodedImage:
        planes = image.planes
        byte_count = sum([plane.size for plane in planes])
        self.encoded_pixel_bytes += byte_count
        if self._has_lease(image):  # The lease passes to the next reader.
            encoded_image, image.encoded_image = image.encoded_image, None
            return encoded_image
        shapes = [plane.shape for plane in planes]
        lease = self._ring_buffer.acquire_lease(byte_count) if self._ring_buffer else None
        encoded_image = _EncodedImage(image.layout, image.full_range, image.bt709, shapes, lease)
        if lease:
            shared_planes = _create_plane_views(self._buffer, lease[0], shapes)
            for shared_plane, plane in zip(shared_planes, planes, strict=True):
                shared_plane[...] = plane
        else:
            encoded_image.inline_pixels = b"".join(plane.tobytes() for plane in planes)
        return encoded_image

    def _decode_extension(self, extension_code: int, payload: memoryview) -> Any:
        if extension_code == _ARRAY_EXTENSION:
            dtype, shape, content = self._decode_array(payload)
            if np.dtype(dtype).hasobject:
                raise TypeError(f"an array has the unsupported object dtype {dtype!r}")
            # A copy is aligned and writable, so Numba sees the same type in every placement.
            return np.ndarray(shape, dtype, content).copy()
        encoded_image = self._decode_image(payload)
        shapes = encoded_image.plane_shapes
        color_format = (encoded_image.layout, encoded_image.full_range, encoded_image.bt709)
        if encoded_image.lease is None:
            planes = _create_plane_views(bytearray(encoded_image.inline_pixels), 0, shapes)
            return ImageBuffer(planes, *color_format)
        if self._buffer is None:
            raise TypeError("an image refers to the shared memory of another machine")
        planes = _create_plane_views(self._buffer, encoded_image.lease[0], shapes)
        image = _LeasedImage(planes, *color_format)
        image.encoded_image = encoded_image
        self._received_images.append(image)
        return image


def _coerce_array(field_type: type, value: Any) -> Any:
    return np.asarray(value) if field_type is np.ndarray else value


def _create_plane_views(
    buffer: Any, offset: int, shapes: list[tuple[int, ...]]
) -> tuple[np.ndarray, ...]:
    if not shapes or min(map(len, shapes)) < 2:
        raise TypeError(f"an image needs planes of 2 or more dimensions, but has shapes {shapes}")
    planes = []
    for shape in shapes:
        planes.append(np.ndarray(shape, np.uint8, buffer, offset))
        offset += math.prod(shape)
    return tuple(planes)
