"""The event types. Both encodings and the JSON Schema are derived from these definitions."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from streamface.errors import StreamfaceError

VERSION = 1
MAX_MESSAGE_BYTES = 8 * 2**20
TYPE_PATTERN = r"[A-Za-z0-9_.:-]{1,64}"

Count = Annotated[int, Meta(ge=0)]
Point = Annotated[list[float], Meta(min_length=2, max_length=2)]
Box = Annotated[list[float], Meta(min_length=4, max_length=4)]
Position = Annotated[list[float], Meta(min_length=3, max_length=3)]
State = Literal["online", "offline", "ended", "failed"]
PersonId = Annotated[int | None, Meta(description="One person's id. Null until it is decided.")]


class Event(msgspec.Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """The fields of every event."""

    type: ClassVar[str]
    v: Annotated[int, Meta(ge=VERSION, le=VERSION, description="Schema version.")]
    source: str
    seq: Annotated[int, Meta(ge=0, description="Counts from 0 per type and source.")]
    frame: Annotated[Count | None, Meta(description="Index of the decoded frame.")]
    t: Annotated[float | None, Meta(description="Seconds of stream time since the first frame.")]
    wall: Annotated[float, Meta(description="Unix time at which the frame was decoded.")]
    file: Annotated[str | None, Meta(description="Only for a still image: its name.")] = None


class EventFace(msgspec.Struct):
    """A face in a `pose` event. Fields that no stage of the pipeline provides are null."""

    track: Annotated[int | None, Meta(description="Never reused within a source.")]
    box: Annotated[Box, Meta(description="x, y, width, height in the displayed image.")]
    score: Annotated[float, Meta(description="0 to 1.")]
    landmarks: Annotated[list[Point] | None, Meta(description="68 [x, y] in iBUG order.")]
    visible: Annotated[list[bool] | None, Meta(description="Whether each landmark is visible.")]
    yaw: Annotated[float | None, Meta(description="Degrees; positive: nose to image left.")]
    pitch: Annotated[float | None, Meta(description="Degrees; positive: nose up.")]
    roll: Annotated[float | None, Meta(description="Degrees; positive: clockwise in the image.")]
    position: Annotated[Position | None, Meta(description="Millimetres from the camera.")]
    name: Annotated[str | None, Meta(description="Null until the track is identified.")]
    similarity: float | None
    extra: Annotated[dict[str, Any], Meta(description="Values that plugins added.")]
    person: PersonId = None


class PoseEvent(Event, tag="pose", kw_only=True):
    """One analysed frame, with or without faces."""

    type: ClassVar[str] = "pose"
    width: Count
    height: Count
    faces: list[EventFace]


class TrackEvent(Event, tag="track", kw_only=True):
    """A track started or ended."""

    type: ClassVar[str] = "track"
    state: Literal["start", "end"]
    track: int
    name: str | None


class IdentityEvent(Event, tag="identity", kw_only=True):
    """A track's `name` (null for a stranger) or `person` was decided, or changed."""

    type: ClassVar[str] = "identity"
    track: int | None
    name: str | None
    similarity: float | None
    matcher: str
    # Optional when decoding. `omit_defaults` ignores a factory, so null is still encoded.
    person: PersonId = msgspec.field(default_factory=lambda: None)


class VisitEvent(Event, tag="visit", kw_only=True):
    """A person arrived, or has been absent for the visit timeout."""

    type: ClassVar[str] = "visit"
    state: Literal["start", "end"]
    person: int
    name: str | None
    track: Annotated[int | None, Meta(description="The track that arrived. Null for `end`.")]


class StreamEvent(Event, tag="stream", kw_only=True):
    """The source's state changed."""

    type: ClassVar[str] = "stream"
    state: State
    reason: str | None


class PresentTrack(msgspec.Struct):
    """A track that has started and not ended."""

    track: int
    name: str | None


class PresentEvent(Event, tag="present", kw_only=True):
    """The open tracks. On the socket only: once a second, and when a subscriber connects."""

    type: ClassVar[str] = "present"
    state: State
    tracks: list[PresentTrack]


class StatsEvent(Event, tag="stats", kw_only=True):
    """A source's throughput and stage times since its last `stats` event."""

    type: ClassVar[str] = "stats"
    fps: Annotated[float, Meta(description="Frames analysed per second of wall time.")]
    dropped: Annotated[int, Meta(ge=0, description="Live frames dropped since the run began.")]
    stage_ms: Annotated[dict[str, float], Meta(description="Mean time per frame in each stage.")]


class PluginEvent(Event, tag="plugin", kw_only=True):
    """An event of a type that a plugin defines. Its additional fields are attributes too."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __reduce__(self) -> tuple[Any, ...]:
        # The subclasses are created at run time, so another process cannot import them by name.
        return from_dict, (to_dict(self),)


BUILT_IN_EVENTS: dict[str, type[Event]] = {
    event_class.type: event_class
    for event_class in (
        PoseEvent,
        TrackEvent,
        IdentityEvent,
        VisitEvent,
        StreamEvent,
        PresentEvent,
        StatsEvent,
    )
}
COMMON_FIELDS = frozenset({"type", *Event.__struct_fields__})


@lru_cache(maxsize=256)
def _create_plugin_class(event_type: str, field_names: tuple[str, ...]) -> Any:
    if not re.fullmatch(TYPE_PATTERN, event_type):
        raise StreamfaceError(
            f"{event_type!r} cannot be an event type: use 1 to 64 letters, digits and _ . : -"
        )
    for field in field_names:
        if not field.isidentifier() or field.startswith("__"):
            raise StreamfaceError(
                f"{field!r} cannot be a field of the event {event_type!r}: use a Python identifier"
            )
    return msgspec.defstruct(
        "PluginEvent",
        field_names,
        bases=(PluginEvent,),
        namespace={"type": event_type},
        tag=event_type,
        kw_only=True,
    )


def from_dict(fields: dict[str, Any]) -> Event:
    """The typed event for a decoded JSON line or msgpack map."""
    event_type = fields["type"]
    event_class = BUILT_IN_EVENTS.get(event_type) or _create_plugin_class(
        event_type, tuple(name for name in fields if name not in COMMON_FIELDS)
    )
    return msgspec.convert(fields, event_class)


_BUILT_IN_DECODERS = {
    name.encode(): msgspec.msgpack.Decoder(BUILT_IN_EVENTS[name]) for name in BUILT_IN_EVENTS
}
_MAP_DECODER = msgspec.msgpack.Decoder(dict[str, Any])


def from_message(parts: list[bytes]) -> Event:
    """The typed event in a ZeroMQ message. Raises ValueError if it is invalid."""
    topic, payload = parts
    try:
        decoder = _BUILT_IN_DECODERS.get(topic.partition(b"/")[0])
        event = decoder.decode(payload) if decoder else from_dict(_MAP_DECODER.decode(payload))
    except (msgspec.DecodeError, StreamfaceError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"not an event: {error}") from None
    if topic != format_topic(event.type, event.source):
        raise ValueError(f"the topic {topic!r} does not match the event's type and source")
    return event


def to_dict(event: Event) -> dict[str, Any]:
    """An event as built-in types, with the same content as its encodings."""
    return msgspec.to_builtins(event)


def format_topic(event_type: str, source: str) -> bytes:
    """Subscriptions match by prefix, so the final slash distinguishes `door` from `door2`."""
    return f"{event_type}/{source}/".encode()


encode_msgpack = msgspec.msgpack.Encoder().encode
encode_json = msgspec.json.Encoder().encode
encode_json_lines = msgspec.json.Encoder().encode_lines


def build_json_schema() -> dict[str, Any]:
    """The JSON Schema that validates every event."""
    references, definitions = msgspec.json.schema_components(
        [*BUILT_IN_EVENTS.values(), PluginEvent]
    )
    definitions["PluginEvent"]["properties"]["type"] = {
        "type": "string",
        "pattern": f"^{TYPE_PATTERN}$",
        "not": {"enum": list(BUILT_IN_EVENTS)},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"streamface event, version {VERSION}",
        "oneOf": list(references),
        "$defs": definitions,
    }
