"""Adds `person` to the `identity` events of one source, and emits one when `person` changes."""

from typing import Any

from streamface.frame import Frame

_PERSON_MATCHER = "sface"


class IdentityEventEmitter:
    def __init__(self) -> None:
        self._last_fields: dict[int, dict[str, Any]] = {}
        """The fields of each open track's last `identity` event."""

    def emit_events(self, frame: Frame) -> None:
        """A `person` that is withheld, and then confirmed, causes no event."""
        person_ids = {face.track: face.person for face in frame.faces}
        for event_type, fields in frame.emitted:
            if event_type == "identity" and (track_id := fields.get("track")) is not None:
                fields["person"] = person_ids.get(track_id)
                self._last_fields[track_id] = fields
        for face in frame.faces:
            if face.track is None or face.person is None:
                continue
            last_fields = self._last_fields.get(face.track, {})
            if last_fields.get("person") != face.person:
                self._last_fields[face.track] = fields = {
                    "track": face.track,
                    "name": face.name,
                    "similarity": face.similarity if face.name else last_fields.get("similarity"),
                    "matcher": last_fields.get("matcher", _PERSON_MATCHER),
                    "person": face.person,
                }
                frame.emit("identity", **fields)

    def remove_track(self, track_id: int) -> None:
        self._last_fields.pop(track_id, None)
