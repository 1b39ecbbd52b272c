import mmap
import random
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, scalar_dtypes
from msgspec.structs import asdict

from streamface.errors import StreamfaceError
from streamface.frame import Face, Frame, SourceStatus, StreamState
from streamface.graph.transport.codec import Ack, FrameCodec
from streamface.graph.transport.ring_buffer import RingBuffer
from streamface.imaging.image_buffer import ImageBuffer
from tests.support.plugins import compute_checksum, make_noise_image

IMAGE_INPUTS = frozenset({"image", "overlay"})
MEMORY_BYTES = 1 << 20

FLOATS = st.floats(allow_nan=False)
INDICES = st.integers(0, 2**63 - 1)
SHORT_TEXT = st.text(max_size=8)
PLUGIN_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | FLOATS
    | SHORT_TEXT
    | arrays(scalar_dtypes(), array_shapes(min_dims=0, min_side=0, max_side=3)),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(SHORT_TEXT, values, max_size=3),
    max_leaves=4,
)
PLUGIN_FIELDS = st.dictionaries(SHORT_TEXT, PLUGIN_VALUES, max_size=2)
IMAGES = st.builds(make_noise_image, INDICES, st.integers(1, 70), st.integers(1, 70))
FACES = st.builds(
    Face,
    box=st.tuples(FLOATS, FLOATS, FLOATS, FLOATS),
    track=st.none() | INDICES,
    landmarks=st.none() | arrays(np.float32, (68, 2)).map(np.asfortranarray),
    yaw=st.none() | FLOATS,
    name=st.none() | SHORT_TEXT,
    extra=PLUGIN_FIELDS,
)
COMMON_FIELDS = {
    "source": SHORT_TEXT,
    "index": st.none() | INDICES,
    "t": st.none() | FLOATS,
    "wall": FLOATS,
    "live": st.booleans(),
    "dropped": INDICES,
    "ended_tracks": st.lists(INDICES, max_size=2),
    "emitted": st.lists(st.tuples(SHORT_TEXT, PLUGIN_FIELDS), max_size=2),
}
FRAMES = st.builds(
    Frame,
    image=st.none() | IMAGES,
    overlay=st.none() | IMAGES,
    faces=st.lists(FACES, max_size=2),
    **COMMON_FIELDS,
)
STATUSES = st.builds(
    SourceStatus,
    state=st.sampled_from(get_args(StreamState)),
    reason=st.none() | SHORT_TEXT,
    **COMMON_FIELDS,
)
ACKS = st.builds(Ack, SHORT_TEXT, INDICES, st.booleans())


@pytest.fixture
def memory():
    return mmap.mmap(-1, MEMORY_BYTES)


def create_writer(memory):
    return FrameCodec(memory, RingBuffer(memory, 0, len(memory), 3600))


def encode_payload(codec, record, required_inputs=IMAGE_INPUTS):
    return codec.encode_message([codec.encode_record(record, required_inputs)], [], [])


def decode_record(codec, payload):
    (record,) = codec.decode_message(payload).records
    return record


def make_comparable(value):
    """A form of `value` that `==` compares by content, including types and array bits."""
    match value:
        case np.ndarray():
            return value.dtype, value.shape, value.tobytes()
        case ImageBuffer():
            return value.layout, value.full_range, value.bt709, make_comparable(value.planes)
        case Frame() | SourceStatus() | Face():
            return type(value), make_comparable(asdict(value))
        case dict():
            return {key: make_comparable(item) for key, item in value.items()}
        case list() | tuple():
            return [make_comparable(item) for item in value]
    return type(value), value


@given(
    records=st.lists(FRAMES | STATUSES, max_size=3),
    acks=st.lists(ACKS, max_size=2),
    finished_sources=st.lists(SHORT_TEXT, max_size=2),
    memory_bytes=st.sampled_from([64, 1 << 16, MEMORY_BYTES]),  # For no, one or all images.
)
def test_codec_round_trips_any_message(records, acks, finished_sources, memory_bytes):
    memory = mmap.mmap(-1, memory_bytes)
    writer = create_writer(memory)
    encoded_records = [writer.encode_record(record, IMAGE_INPUTS) for record in records]
    payload = writer.encode_message(encoded_records, acks, finished_sources)
    message = FrameCodec(memory).decode_message(payload)
    assert make_comparable(message.records) == make_comparable(records)
    assert (message.acks, message.finished_sources) == (acks, finished_sources)


@given(FRAMES, st.frozensets(st.sampled_from(["image", "gray", "overlay"])))
def test_encode_record_sends_only_required_images_and_preserves_the_frame(frame, required_inputs):
    codec, original = FrameCodec(), make_comparable(frame)
    actual = decode_record(codec, encode_payload(codec, frame, required_inputs))
    assert make_comparable(frame) == original
    expected_overlay = frame.overlay if "overlay" in required_inputs else None
    assert make_comparable(actual.overlay) == make_comparable(expected_overlay)
    if frame.image is None or not required_inputs & {"image", "gray"}:
        assert actual.image is None
    else:
        expected_planes = frame.image.planes if "image" in required_inputs else [frame.image.gray]
        assert make_comparable(actual.image.planes) == make_comparable(expected_planes)


@given(FRAMES | STATUSES, st.data())
def test_decode_message_rejects_any_truncated_payload(record, data):
    payload = encode_payload(FrameCodec(), record)
    with pytest.raises(StreamfaceError):
        FrameCodec().decode_message(payload[: data.draw(st.integers(0, len(payload) - 1))])


def test_codec_keeps_pixels_out_of_the_message(memory):
    frame = Frame("a", image=make_noise_image(0, 321, 241))
    payload = encode_payload(create_writer(memory), frame)
    assert len(payload) < 1000
    actual = decode_record(FrameCodec(memory), payload)
    assert compute_checksum(actual.image) == compute_checksum(frame.image)


def test_codec_converts_numpy_values_and_lists_to_the_field_types():
    face = Face(np.arange(4), landmarks=[[1.0, 2.0]], position=np.ones(3), track=np.int64(2))
    face.extra = {"is_away": np.True_}
    codec = FrameCodec()
    (actual,) = decode_record(codec, encode_payload(codec, Frame("a", faces=[face]))).faces
    assert (actual.box, actual.position, actual.track) == ((0, 1, 2, 3), (1, 1, 1), 2)
    assert actual.landmarks.shape == (1, 2)
    assert actual.extra["is_away"] is True


def test_forwarded_image_is_released_only_by_its_last_reader(memory):
    writer, forwarder, reader = create_writer(memory), FrameCodec(memory), FrameCodec(memory)
    frame = Frame("a", image=make_noise_image(0, 600, 600))  # The ring buffer fits only one.
    payload = encode_payload(forwarder, decode_record(forwarder, encode_payload(writer, frame)))
    forwarder.release_received_images()
    next_frame = Frame("a", image=make_noise_image(1, 600, 600))
    assert len(payload) < 1000 < len(encode_payload(writer, next_frame))
    assert compute_checksum(decode_record(reader, payload).image) == compute_checksum(frame.image)
    reader.release_received_images()
    assert len(encode_payload(writer, frame)) < 1000


def test_decode_message_raises_only_streamface_error_for_corrupt_bytes(memory):
    face = Face((1, 2, 3, 4), landmarks=np.ones((2, 2), np.float32))
    frame = Frame("a", image=make_noise_image(0, 4, 4), faces=[face])
    rng, rejected_count = random.Random(0), 0
    for writer in (FrameCodec(), create_writer(memory)):
        valid_payload = encode_payload(writer, frame)
        for _ in range(3000):
            payload, reader = bytearray(valid_payload), FrameCodec(memory)
            payload[rng.randrange(len(payload))] = rng.randrange(256)
            try:
                reader.decode_message(bytes(payload))
            except StreamfaceError:
                rejected_count += 1
            reader.release_received_images()
    assert rejected_count > 1000


def test_encode_record_names_an_unsupported_type():
    frame = Frame("a", 7, faces=[Face((1, 2, 3, 4), extra={"value": object()})])
    with pytest.raises(StreamfaceError, match=r"frame 7 of a .* type object"):
        encode_payload(FrameCodec(), frame)
