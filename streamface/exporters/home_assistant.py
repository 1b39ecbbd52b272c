"""One source's MQTT topics, and the discovery messages that describe them to Home Assistant."""

import hashlib
import re
from collections.abc import Set
from typing import Any

from streamface.events.presence import Presence
from streamface.events.schema import VisitEvent, encode_json

_MAX_STATE_CHARACTERS = 255


class MqttTopics:
    def __init__(self, prefix: str, source: str) -> None:
        self.source = source
        # `source` can contain MQTT wildcards. The digest keeps the sanitized names unique.
        digest = hashlib.sha256(f"{prefix}/{source}".encode()).hexdigest()[:8]
        topic_level = re.sub(r"[^\w .-]", "_", source)
        self._base_topic = (
            f"{prefix}/{topic_level}"
            if topic_level == source
            else f"{prefix}/{topic_level}_{digest}"
        )
        self.node_id = f"streamface_{digest}"
        self.availability_topic = f"{self._base_topic}/available"
        self.presence_topic = f"{self._base_topic}/present"
        self.arrival_topic = f"{self._base_topic}/arrival"
        self.snapshot_topic = f"{self._base_topic}/snapshot"

    def get_event_topic(self, event_type: str) -> str:
        return f"{self._base_topic}/event/{event_type}"


def build_state_messages(
    topics: MqttTopics, presence: Presence, stranger_tracks: Set[int]
) -> dict[str, bytes]:
    """Return the retained presence and availability payloads, by topic."""
    names = sorted({name for name in presence.names.values() if name})
    face_count = len(presence.names)
    unnamed_count = list(presence.names.values()).count(None)
    unnamed_counts = {
        "unknown": len(stranger_tracks),
        "undecided": unnamed_count - len(stranger_tracks),
    }
    count_texts = [f"{count} {state}" for state, count in unnamed_counts.items() if count]
    summary = ", ".join(names + count_texts) or "nobody"
    presence_payload = {
        "count": face_count,
        "names": names,
        **unnamed_counts,
        "text": summary[:_MAX_STATE_CHARACTERS],
    }
    return {
        topics.presence_topic: encode_json(presence_payload),
        topics.availability_topic: b"online" if presence.state == "online" else b"offline",
    }


def build_arrival_payload(event: VisitEvent) -> bytes:
    """Home Assistant's event entity reads `event_type`, and keeps the rest as attributes."""
    event_type = "unknown" if event.name is None else "known"
    return encode_json({"event_type": event_type, "person": event.person, "name": event.name})


def build_discovery_messages(
    topics: MqttTopics, discovery_prefix: str, with_arrivals: bool, with_snapshots: bool
) -> dict[str, bytes]:
    """Describe a device and its entities. People's names are sent only as data, never as ids."""
    entities: dict[tuple[str, str], dict[str, Any]] = {
        ("binary_sensor", "occupancy"): {
            "device_class": "occupancy",
            "value_template": "{{ 'ON' if value_json.count else 'OFF' }}",
        },
        ("sensor", "faces"): {
            "icon": "mdi:account-multiple",
            "state_class": "measurement",
            "value_template": "{{ value_json.count }}",
        },
        ("sensor", "people"): {
            "icon": "mdi:face-recognition",
            "json_attributes_topic": topics.presence_topic,
            "value_template": "{{ value_json.text }}",
        },
    }
    for settings in entities.values():
        settings["state_topic"] = topics.presence_topic
    if with_arrivals:
        entities["event", "arrival"] = {
            "icon": "mdi:door-open",
            "state_topic": topics.arrival_topic,
            "event_types": ["known", "unknown"],
        }
    if with_snapshots:
        entities["image", "snapshot"] = {
            "image_topic": topics.snapshot_topic,
            "content_type": "image/jpeg",
        }
    return {
        f"{discovery_prefix}/{component}/{topics.node_id}/{name}/config": encode_json(
            {
                "name": name.capitalize(),
                "unique_id": f"{topics.node_id}_{name}",
                "availability_topic": topics.availability_topic,
                "device": {
                    "identifiers": [topics.node_id],
                    "name": f"streamface {topics.source}",
                    "model": "streamface",
                },
                **settings,
            }
        )
        for (component, name), settings in entities.items()
    }
