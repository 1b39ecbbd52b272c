"""Presence and events for home automation."""

import os
from importlib.util import find_spec
from typing import Annotated

from msgspec import Meta

from streamface.errors import UsageError
from streamface.events.presence import Presence
from streamface.events.schema import IdentityEvent, StreamEvent, TrackEvent, VisitEvent, encode_json
from streamface.exporters import home_assistant
from streamface.frame import Frame, SourceRecord, SourceStatus
from streamface.graph.stage import Stage

_TOPIC_PATTERN = r"^[^+#$/\x00-\x1f]+(/[^+#/\x00-\x1f]+)*$"


class MqttStage(Stage):
    """Send events and presence to an MQTT broker, with Home Assistant discovery.

    Each source has its own connection, and so its own last will.
    """

    needs = {"events"}
    host: Annotated[str, Meta(min_length=1, description="The broker's host name.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535, description="The broker's port.")] = 1883
    tls: Annotated[bool, Meta(description="Use TLS, and verify the broker.")] = False
    username: Annotated[
        str | None, Meta(description="The password comes from STREAMFACE_MQTT_PASSWORD.")
    ] = None
    topic: Annotated[str, Meta(pattern=_TOPIC_PATTERN, description="The topic prefix.")] = (
        "streamface"
    )
    discovery: Annotated[bool, Meta(description="Announce sensors to Home Assistant.")] = True
    discovery_topic: Annotated[
        str, Meta(pattern=_TOPIC_PATTERN, description="Home Assistant's discovery prefix.")
    ] = "homeassistant"
    skip: Annotated[tuple[str, ...], Meta(description="Event types not to send.")] = (
        "pose",
        "stats",
    )
    snapshot: Annotated[
        bool, Meta(description="Send an image of each arriving face. Needs --with people.")
    ] = False

    def open(self) -> None:
        has_people = "people" in self.context.provided
        if self.snapshot and not has_people:
            raise UsageError("mqtt.snapshot needs person ids: add --with people or --visits FILE.")
        if find_spec("paho") is None:
            raise UsageError(
                "MQTT output requires the optional dependency paho-mqtt. "
                "In a clone, run: uv tool install --python 3.14 '.[mqtt]'"
            )
        from streamface.exporters.mqtt_client import MqttClient

        self._topics = home_assistant.MqttTopics(self.topic, self.context.source)
        self._presence = Presence(self.context.source)
        self._stranger_tracks: set[int] = set()
        self._snapshots = None
        if self.snapshot:
            from streamface.people.snapshots import ArrivalSnapshots

            self._snapshots = ArrivalSnapshots()
        password = os.environ.get("STREAMFACE_MQTT_PASSWORD")
        self._client = MqttClient(self._topics.availability_topic, self.username, password)
        if self.discovery:
            self._client.publish_retained(
                home_assistant.build_discovery_messages(
                    self._topics, self.discovery_topic, has_people, self.snapshot
                )
            )
        self._client.connect(
            self.host, self.port, self.tls, require_connection=not self.context.live
        )

    def process(self, frame: Frame) -> None:
        if self._snapshots:
            self._snapshots.add_frame(frame)
        self._publish_events(frame)

    def stream_changed(self, status: SourceStatus) -> None:
        if self._snapshots and status.state != "online":
            self._snapshots.end_tracks()
        self._publish_events(status)

    def close(self) -> None:
        self._presence.names.clear()
        self._presence.state = "ended"
        self._publish_presence()
        self._client.close()

    def _publish_events(self, record: SourceRecord) -> None:
        for event in record.events:
            self._presence.update(event)
            if event.type not in self.skip:
                self._client.publish(self._topics.get_event_topic(event.type), encode_json(event))
            if isinstance(event, IdentityEvent) and event.track is not None and not event.name:
                self._stranger_tracks.add(event.track)
            if isinstance(event, TrackEvent | IdentityEvent | StreamEvent):
                self._publish_presence()
            elif isinstance(event, VisitEvent):
                self._publish_arrival(event)

    def _publish_arrival(self, event: VisitEvent) -> None:
        # An `end` event discards the snapshots that were collected during the visit.
        jpeg = self._snapshots.pop_jpeg(event.person) if self._snapshots else None
        if event.state == "start":
            if jpeg:  # First, so that an automation on the arrival reads the new image.
                self._client.publish(self._topics.snapshot_topic, jpeg)
            self._client.publish(
                self._topics.arrival_topic, home_assistant.build_arrival_payload(event)
            )

    def _publish_presence(self) -> None:
        self._stranger_tracks &= {
            track_id for track_id, name in self._presence.names.items() if name is None
        }
        self._client.publish_retained(
            home_assistant.build_state_messages(self._topics, self._presence, self._stranger_tracks)
        )
