"""Converts the stages' results for a frame or status message into sequenced events."""

import time
from collections import Counter, defaultdict
from typing import Any

import msgspec
import numpy as np

from streamface.errors import StreamfaceError
from streamface.events import schema
from streamface.events.schema import Event, EventFace, PoseEvent, StatsEvent, StreamEvent
from streamface.frame import Face, Frame, SourceRecord, SourceStatus

STATS_INTERVAL_S = 1.0
_RESERVED_EVENT_TYPES = {
    event_class.type for event_class in (PoseEvent, StatsEvent, StreamEvent, schema.PresentEvent)
}
"""The types that the builder and the publisher create, and that a stage may not emit."""


class EventBuilder:
    """Builds the events of one source, in order."""

    def __init__(self) -> None:
        self._next_seqs: Counter[str] = Counter()
        self._track_names: dict[int, str | None] = {}
        self._dropped_count = 0
        self._reset_stats()

    def build_frame_events(self, frame: Frame) -> list[Event]:
        """Order: emitted events, the pose, then track ends. A still image has all three."""
        for face in frame.faces:
            # A track keeps a temporarily withheld name until an `identity` event clears it.
            if face.name is not None and face.track in self._track_names:
                self._track_names[face.track] = face.name
        events, end_events = self._build_emitted_events(frame)
        events.append(
            PoseEvent(
                **self._create_common_fields("pose", frame),
                width=frame.width,
                height=frame.height,
                faces=[_convert_face(face) for face in frame.faces],
            )
        )
        events += end_events
        self._frame_count += 1
        self._dropped_count = frame.dropped
        for stage, milliseconds in frame.stage_ms.items():
            self._stage_ms[stage] += milliseconds
        if time.perf_counter() - self._stats_start_s >= STATS_INTERVAL_S:
            events.append(self._build_stats_event(frame))
        return events

    def build_status_events(self, status: SourceStatus) -> list[Event]:
        events, end_events = self._build_emitted_events(status)
        events += end_events
        if status.state != "online":
            # A restarted tracker has lost its open tracks, so it cannot end them.
            events += [
                self._build_track_end(track_id, status) for track_id in list(self._track_names)
            ]
            if self._frame_count:
                events.append(self._build_stats_event(status))
        self._reset_stats()
        common_fields = self._create_common_fields("stream", status)
        return [*events, StreamEvent(**common_fields, state=status.state, reason=status.reason)]

    def _create_common_fields(self, event_type: str, record: SourceRecord) -> dict[str, Any]:
        seq = self._next_seqs[event_type]
        self._next_seqs[event_type] = seq + 1
        return {
            "v": schema.VERSION,
            "source": record.source,
            "seq": seq,
            "frame": record.index,
            "t": record.t,
            "wall": record.wall or time.time(),
            "file": record.file if isinstance(record, Frame) else None,
        }

    def _build_emitted_events(self, record: SourceRecord) -> tuple[list[Event], list[Event]]:
        """The events from `emit`: all but track ends, and track ends."""
        events, ended_track_ids = [], []
        for event_type, emitted_fields in record.emitted:
            _validate_emitted_event(event_type, emitted_fields)
            fields = _copy_as_builtins(emitted_fields, f"the event {event_type!r}")
            track_id: Any = fields.get("track")
            if event_type == "track":
                if fields.get("state") == "end":
                    ended_track_ids.append(track_id)
                    continue
                faces = record.faces if isinstance(record, Frame) else []
                name = next((face.name for face in faces if face.track == track_id), None)
                self._track_names[track_id] = fields["name"] = fields.get("name") or name
            elif event_type == "identity" and track_id in self._track_names:
                self._track_names[track_id] = fields.get("name")
            events.append(self._build_event(event_type, fields, record))
        return events, [self._build_track_end(track_id, record) for track_id in ended_track_ids]

    def _build_track_end(self, track_id: int, record: SourceRecord) -> Event:
        fields = {"state": "end", "track": track_id, "name": self._track_names.pop(track_id, None)}
        return self._build_event("track", fields, record)

    def _build_event(self, event_type: str, fields: dict[str, Any], record: SourceRecord) -> Event:
        try:
            return schema.from_dict(
                {"type": event_type, **self._create_common_fields(event_type, record), **fields}
            )
        except msgspec.ValidationError as error:
            raise StreamfaceError(
                f"a stage emitted a {event_type!r} event that violates the schema: {error}"
            ) from None

    def _reset_stats(self) -> None:
        self._stats_start_s = time.perf_counter()
        self._frame_count = 0
        self._stage_ms: defaultdict[str, float] = defaultdict(float)

    def _build_stats_event(self, record: SourceRecord) -> StatsEvent:
        event = StatsEvent(
            **self._create_common_fields("stats", record),
            fps=round(self._frame_count / (time.perf_counter() - self._stats_start_s), 2),
            dropped=self._dropped_count,
            stage_ms={
                stage: round(total_ms / self._frame_count, 3)
                for stage, total_ms in self._stage_ms.items()
            },
        )
        self._reset_stats()
        return event


def _validate_emitted_event(event_type: str, fields: dict[str, Any]) -> None:
    if event_type in _RESERVED_EVENT_TYPES:
        raise StreamfaceError(
            f"a stage emitted {event_type!r}, which is a built-in event type: choose another name"
        )
    if reserved_fields := schema.COMMON_FIELDS & fields.keys():
        raise StreamfaceError(
            f"a stage emitted {event_type!r} with the field {min(reserved_fields)!r}, "
            "which is reserved for all events: choose another name"
        )


def _convert_face(face: Face) -> EventFace:
    landmarks = face.landmarks
    if landmarks is not None:
        # In float64, or 12.34 would print as 12.34000015258789.
        landmarks = np.rint(landmarks * np.float64(100)) / 100
    return EventFace(
        None if face.track is None else int(face.track),
        [_round_value(value, 100) for value in face.box],
        _round_value(face.score, 10_000),
        None if landmarks is None else landmarks.tolist(),
        None if face.visible is None else face.visible.tolist(),
        None if face.yaw is None else _round_value(face.yaw, 1000),
        None if face.pitch is None else _round_value(face.pitch, 1000),
        None if face.roll is None else _round_value(face.roll, 1000),
        None
        if face.position is None
        else [_round_value(coordinate_mm, 100) for coordinate_mm in face.position],
        face.name,
        None if face.similarity is None else _round_value(face.similarity, 10_000),
        _copy_as_builtins(face.extra, "face.extra") if face.extra else {},
        None if face.person is None else int(face.person),
    )


def _round_value(value: float, steps_per_unit: int) -> float:
    """Several times faster than `round`, which converts to a decimal string."""
    return (float(value) * steps_per_unit + 0.5) // 1 / steps_per_unit


def _copy_as_builtins(fields: dict[str, Any], location: str) -> dict[str, Any]:
    """A deep copy that JSON and msgpack can encode, and that later stages cannot mutate."""
    try:
        return msgspec.to_builtins(fields, str_keys=True, enc_hook=_convert_numpy_value)
    except TypeError as error:
        raise StreamfaceError(
            f"a stage put a value in {location} that cannot be serialized ({error}): "
            "use numbers, text, lists, dicts or NumPy arrays"
        ) from None


def _convert_numpy_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"unsupported type {type(value).__name__}")
