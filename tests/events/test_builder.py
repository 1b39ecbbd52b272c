import json
import pickle
import re

import jsonschema
import msgpack
import numpy as np
import pytest

from streamface.errors import StreamfaceError
from streamface.events import builder, schema
from streamface.frame import Face
from tests.support.events import (
    FrameFactory,
    make_face,
    make_identity,
    make_track_end,
    make_track_start,
)


def list_types_and_states(events):
    return [(event.type, getattr(event, "state", None)) for event in events]


def test_builder_rounds_landmarks_to_two_decimals():
    landmarks = np.random.default_rng(0).uniform(-50, 8000, (68, 2)).astype(np.float32)
    (event,) = FrameFactory().make_frame(make_face(landmarks=landmarks)).events
    encoded_landmarks = json.loads(schema.encode_json(event), parse_float=str)["faces"][0][
        "landmarks"
    ]
    assert all(
        re.fullmatch(r"-?\d+\.\d\d?", value) for point in encoded_landmarks for value in point
    )
    assert np.abs(np.array(encoded_landmarks, float) - landmarks).max() <= 0.005


def test_builder_sets_unprovided_fields_to_null():
    (event,) = FrameFactory().make_frame(Face(box=(1, 2, 3, 4))).events
    fields = schema.to_dict(event)["faces"][0]
    assert {name for name, value in fields.items() if value is not None} == {
        "box",
        "score",
        "extra",
    }
    assert "file" not in schema.to_dict(event)


def test_builder_counts_seq_per_type_and_omits_t_before_the_first_frame():
    factory = FrameFactory()
    (online,) = factory.make_status("online").events
    events = (
        factory.make_frame(emit=[make_track_start(1)]).events
        + factory.make_frame(emit=[make_track_start(2)]).events
    )
    assert (online.seq, online.frame, online.t) == (0, None, None)
    assert [(event.type, event.seq) for event in events] == [
        ("track", 0),
        ("pose", 0),
        ("track", 1),
        ("pose", 1),
    ]


def test_builder_orders_a_still_image_as_start_identity_pose_end():
    emitted = [make_track_start(1), make_track_end(1), make_identity(1, "Ada")]
    events = FrameFactory().make_frame(make_face(name="Ada"), emit=emitted, file="a.jpg").events
    assert list_types_and_states(events) == [
        ("track", "start"),
        ("identity", None),
        ("pose", None),
        ("track", "end"),
    ]
    assert events[-1].name == "Ada"
    assert {event.file for event in events} == {"a.jpg"}


def test_track_end_keeps_a_withheld_name():
    factory = FrameFactory()
    factory.make_frame(make_face(name="Ada"), emit=[make_track_start(1), make_identity(1, "Ada")])
    factory.make_frame(make_face(name=None))
    assert factory.make_frame(emit=[make_track_end(1)]).events[-1].name == "Ada"


def test_track_end_omits_a_withdrawn_name():
    factory = FrameFactory()
    factory.make_frame(make_face(name="Ada"), emit=[make_track_start(1), make_identity(1, "Ada")])
    factory.make_frame(emit=[make_identity(1, None)])
    assert factory.make_frame(emit=[make_track_end(1)]).events[-1].name is None


def test_builder_ends_open_tracks_when_the_source_goes_offline():
    factory = FrameFactory()
    factory.make_frame(make_face(name="Ada"), emit=[make_track_start(1)])
    events = factory.make_status("offline", "silence").events
    assert list_types_and_states(events) == [
        ("track", "end"),
        ("stats", None),
        ("stream", "offline"),
    ]
    assert (events[0].track, events[0].name) == (1, "Ada")


def test_stats_event_averages_the_frames_since_the_previous_one(monkeypatch):
    now_s = 0.0
    monkeypatch.setattr(builder.time, "perf_counter", lambda: now_s)
    factory, stats = FrameFactory(), []
    for index in range(8):
        now_s += 0.25
        stats += factory.make_frame(stage_ms={"track": index}, dropped=index).events[1:]
    assert [(event.fps, event.dropped, event.stage_ms["track"]) for event in stats] == [
        (4, 3, 1.5),
        (4, 7, 5.5),
    ]


def test_builder_copies_numpy_values_as_builtin_types():
    extra = {"away": np.float32(40) > 30, "gaze": np.eye(2), "deep": [{1: np.int64(3)}]}
    gesture, pose = (
        FrameFactory()
        .make_frame(make_face(extra=extra), emit=[("nod", {"n": np.float64(2)})])
        .events
    )
    extra["deep"].clear()
    assert pose.faces[0].extra == {"away": True, "gaze": [[1, 0], [0, 1]], "deep": [{"1": 3}]}
    assert (gesture.type, gesture.n, type(gesture.n)) == ("nod", 2, float)


@pytest.mark.parametrize(
    ("emitted", "expected_message"),
    [
        (("a/b", {}), "'a/b' cannot be an event type"),
        (("", {}), "cannot be an event type"),
        (("nod\n", {}), "cannot be an event type"),
        (("present", {}), "built-in"),
        (("nod", {"source": "elsewhere"}), "'source'"),
        (("nod", {"two words": 1}), "'two words'"),
        (("nod", {"thing": object()}), "type object"),
        (("identity", {"track": 1}), "violates the schema"),
    ],
)
def test_builder_rejects_an_invalid_emitted_event(emitted, expected_message):
    with pytest.raises(StreamfaceError, match=expected_message):
        FrameFactory().make_frame(emit=[emitted])


def test_json_and_msgpack_encodings_agree_and_match_the_json_schema():
    factory = FrameFactory("Zoë's door")
    emitted = [make_track_start(1), make_identity(1, "Ada"), ("my.nod", {"count": 2, "who": None})]
    records = [
        factory.make_status("online"),
        factory.make_frame(make_face(), emit=emitted),
        factory.make_status("ended"),
    ]
    validator = jsonschema.Draft202012Validator(schema.build_json_schema())
    for event in (event for record in records for event in record.events):
        fields, payload = json.loads(schema.encode_json(event)), schema.encode_msgpack(event)
        assert msgpack.unpackb(payload) == fields
        assert schema.from_dict(fields) == event == pickle.loads(pickle.dumps(event))
        assert (
            schema.from_message([schema.format_topic(event.type, event.source), payload]) == event
        )
        validator.validate(fields)
        assert not validator.is_valid(fields | {"seq": -1})
    assert not validator.is_valid(fields | {"state": "asleep"})


def test_from_message_raises_only_value_error_for_corrupt_bytes():
    rng, rejected_count = np.random.default_rng(1), 0
    for event in (
        FrameFactory().make_frame(make_face(landmarks=None), emit=[("nod", {"n": [1]})]).events
    ):
        for _ in range(1500):
            payload = bytearray(schema.encode_msgpack(event))
            payload[rng.integers(len(payload))] = rng.integers(256)
            try:
                decoded = schema.from_message(
                    [schema.format_topic(event.type, "door"), bytes(payload)]
                )
            except ValueError:
                rejected_count += 1
            else:
                assert (decoded.type, decoded.source) == (event.type, "door")
    assert rejected_count > 1000
