"""An MQTT client that reconnects after broker restarts and never blocks frame processing."""

import logging
import secrets
import sys
import threading
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from streamface.errors import StreamfaceError, UsageError

log = logging.getLogger(__name__)
_RESPONSE_TIMEOUT_S = 3.0
_KEEPALIVE_S = 15
_OFFLINE = b"offline"


class MqttClient:
    """Sets `will_topic` to `offline` on `close`, and through the last will after a crash."""

    def __init__(self, will_topic: str, username: str | None, password: str | None) -> None:
        self._will_topic = will_topic
        self._retained_messages: dict[str, bytes] = {}
        self._retained_lock = threading.Lock()
        self._first_attempt_done = threading.Event()
        self._error: str | None = "no response"
        self._is_refused = self._is_logging = False
        # A reconnection with the same id replaces a half-open connection, whose last will then
        # cannot fire later. The id is random, as runs that shared one would evict each other.
        # Every broker accepts 23 letters and digits.
        client_id = f"streamface{secrets.token_hex(6)}"
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id)
        client.username_pw_set(username, password)
        client.will_set(will_topic, _OFFLINE, qos=1, retain=True)
        client.reconnect_delay_set(1, 4)
        client.on_connect = self._on_connect
        client.on_message = self._on_availability_message
        client.on_connect_fail = lambda *_: self._on_error(str(sys.exception()))
        client.on_disconnect = lambda *_: self._on_error("the connection was closed")

    def connect(self, host: str, port: int, tls: bool, require_connection: bool) -> None:
        """Connect. An unreachable broker is retried indefinitely, unless `require_connection`."""
        try:
            host.encode("idna")  # Otherwise the error would terminate paho's network thread.
        except UnicodeError:
            raise UsageError(f"'{host}' is not a valid host name. Correct mqtt.host.") from None
        self._address = f"{host}:{port}"
        if tls:
            self._client.tls_set()
        self._client.connect_async(host, port, _KEEPALIVE_S)
        self._client.loop_start()
        self._first_attempt_done.wait(_RESPONSE_TIMEOUT_S)
        if self._error and (self._is_refused or require_connection):
            message = self._format_error()
            self.close()
            raise StreamfaceError(message)
        self._is_logging = True
        self._log_status()

    def publish_retained(self, messages: dict[str, bytes]) -> None:
        """Publish changed payloads. All are resent on reconnection, as the broker may lose them."""
        with self._retained_lock:
            for topic, payload in messages.items():
                if self._retained_messages.get(topic) != payload:
                    self._retained_messages[topic] = payload
                    self.publish(topic, payload, retain=True)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Publish, or drop while disconnected: a delayed event could trigger an automation."""
        if self._error is None:
            self._client.publish(topic, payload, retain=retain)

    def close(self) -> None:
        self._is_logging = False
        with self._retained_lock:
            self._retained_messages[self._will_topic] = _OFFLINE
        message_info = self._client.publish(self._will_topic, _OFFLINE, qos=1, retain=True)
        if self._error is None and message_info.rc == mqtt.MQTT_ERR_SUCCESS:
            # Delivery is ordered, so this acknowledgement also covers the earlier messages.
            message_info.wait_for_publish(_RESPONSE_TIMEOUT_S)
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, code: ReasonCode, _: Any) -> None:
        if code.is_failure:
            has_changed = not self._is_refused
            self._error, self._is_refused = str(code), True
        else:
            has_changed = True
            with self._retained_lock:
                self._error, self._is_refused = None, False
                for topic, payload in self._retained_messages.items():
                    self.publish(topic, payload, retain=True)
            self._client.subscribe(self._will_topic)
        if has_changed:
            self._log_status()
        self._first_attempt_done.set()

    def _on_availability_message(self, _client: Any, _data: Any, message: mqtt.MQTTMessage) -> None:
        """Undo the last will of an earlier run, whose connection the broker dropped only now."""
        with self._retained_lock:
            availability = self._retained_messages.get(self._will_topic, _OFFLINE)
            if message.payload == _OFFLINE and availability != _OFFLINE:
                self.publish(self._will_topic, availability, retain=True)

    def _on_error(self, error: str) -> None:
        was_connected = self._error is None
        if was_connected or not self._first_attempt_done.is_set():
            self._error = error
        if was_connected:
            self._log_status()
        self._first_attempt_done.set()

    def _format_error(self) -> str:
        options = "mqtt.username and STREAMFACE_MQTT_PASSWORD" if self._is_refused else "mqtt.host"
        return f"Cannot use the MQTT broker at {self._address} ({self._error}). Check {options}."

    def _log_status(self) -> None:
        if not self._is_logging:
            return
        if self._is_refused:
            log.error("%s Retrying.", self._format_error())
        elif self._error:
            log.warning("No MQTT broker at %s (%s). Retrying.", self._address, self._error)
        else:
            log.info("Sending to the MQTT broker at %s", self._address)
