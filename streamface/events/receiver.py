"""A subscriber's thread: it discovers runs, and moves their events into an `EventQueue`."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import zmq
from zmq.utils.monitor import parse_monitor_message

from streamface.errors import StreamfaceError, UsageError
from streamface.events import discovery
from streamface.events.event_queue import EventQueue, ReceivedEvent
from streamface.events.schema import MAX_MESSAGE_BYTES, Event, from_message
from streamface.system.runtime_directory import ensure_runtime_directory

log = logging.getLogger(__name__)
_POLL_INTERVAL_MS = 40
_MAX_EVENTS_PER_POLL = 256
_HANDSHAKE_ABORT_WARNING_COUNT = 5
_DRAIN_DELAY_S = 0.5
"""How long messages may still arrive after a run ends or a connection closes."""
_HANDSHAKE_REJECTED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_HANDSHAKE_ABORTED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
_MONITORED_EVENTS = (
    zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | _HANDSHAKE_ABORTED | _HANDSHAKE_REJECTED
)


class _PublisherConnection:
    """The connection to one endpoint."""

    def __init__(self, socket: zmq.Socket, endpoint: str) -> None:
        self.socket = socket
        # The default address contains a file descriptor, and collides when that is reused.
        self.monitor = socket.get_monitor_socket(
            _MONITORED_EVENTS, f"inproc://{discovery.generate_id()}"
        )
        self.aborted_handshake_count = 0
        """The number of handshakes that the peer aborted, as it does for a wrong `server_key`."""
        self.last_discovered_s = time.monotonic()
        self.disconnect_time_s: float | None = None
        """The time of the disconnection, unless ZeroMQ has started to reconnect."""
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise UsageError(
                f"Cannot listen to {endpoint}: {zmq.strerror(error.errno or 0)}. "
                "Specify an endpoint such as tcp://127.0.0.1:5555."
            ) from None

    def close(self) -> None:
        self.socket.disable_monitor()
        self.monitor.close(0)
        self.socket.close(0)


class Receiver:
    """Listens to `endpoint` or, without one, to every run in the per-user runtime directory."""

    def __init__(
        self,
        endpoint: str | None,
        prefixes: list[bytes],
        event_filter: Callable[[Event], bool],
        event_queue: EventQueue,
        secure_socket: Callable[[zmq.Socket], None] | None = None,
    ) -> None:
        self.malformed_count = 0
        self.error: Exception | None = None
        """The exception that stopped the thread. `Subscription.get` raises it."""
        self._endpoint = endpoint
        self._event_filter = event_filter
        self._event_queue = event_queue
        self._secure_socket = secure_socket
        self._connections: dict[str, _PublisherConnection] = {}
        self._poller = zmq.Poller()
        subscriber_id = discovery.generate_id()
        self._prefixes = [*prefixes, discovery.get_handshake_topic(subscriber_id)]
        self._marker_path = None
        if endpoint is None:
            self._marker_path = discovery.get_marker_path(ensure_runtime_directory(), subscriber_id)
        self._last_touch_s = -discovery.HEARTBEAT_INTERVAL_S
        self._context = zmq.Context()
        try:
            self._update_connections()
        except BaseException:
            self._release_resources()
            raise
        self._thread = threading.Thread(target=self._poll_sockets, name="subscriber", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._event_queue.close()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _poll_sockets(self) -> None:
        last_update_s = time.monotonic()
        try:
            while not self._event_queue.is_closed:
                readable_sockets = dict(self._poller.poll(_POLL_INTERVAL_MS))
                for endpoint, connection in self._connections.items():
                    if connection.socket in readable_sockets:
                        self._read_events(endpoint, connection)
                    if connection.monitor in readable_sockets:
                        self._read_monitor(endpoint, connection)
                if time.monotonic() - last_update_s >= _POLL_INTERVAL_MS / 1000:
                    last_update_s = time.monotonic()
                    self._update_connections()
        except Exception as error:
            self.error = error
        finally:
            self._event_queue.close()
            self._release_resources()

    def _read_events(self, endpoint: str, connection: _PublisherConnection) -> None:
        for _ in range(_MAX_EVENTS_PER_POLL):
            try:
                event = from_message(connection.socket.recv_multipart(zmq.NOBLOCK))
            except zmq.Again:
                return
            except ValueError:
                self.malformed_count += 1
            else:
                if self._event_filter(event):
                    self._event_queue.put(ReceivedEvent(endpoint, event))

    def _read_monitor(self, endpoint: str, connection: _PublisherConnection) -> None:
        socket_event = parse_monitor_message(connection.monitor.recv_multipart())["event"]
        if socket_event & _HANDSHAKE_REJECTED and self._endpoint:
            raise StreamfaceError(
                f"{endpoint} refused the connection. Listen with a key that the run allows and "
                "with its public key, or with neither if it has none."
            )
        if socket_event == _HANDSHAKE_ABORTED and self._secure_socket:
            connection.aborted_handshake_count += 1
            if connection.aborted_handshake_count == _HANDSHAKE_ABORT_WARNING_COUNT:
                log.warning("%s repeatedly aborts the handshake. Check the server key.", endpoint)
        connection.disconnect_time_s = (
            time.monotonic() if socket_event == zmq.EVENT_DISCONNECTED else None
        )

    def _update_connections(self) -> None:
        now_s = time.monotonic()
        for endpoint, key_file in self._discover_endpoints(now_s).items():
            if endpoint not in self._connections:
                self._connect_endpoint(endpoint, key_file)
            if connection := self._connections.get(endpoint):
                connection.last_discovered_s = now_s
        for endpoint, connection in list(self._connections.items()):
            # ZeroMQ never reconnects after an oversized message, so replace that socket.
            is_abandoned = (
                connection.disconnect_time_s is not None
                and now_s - connection.disconnect_time_s > _DRAIN_DELAY_S
            )
            has_ended = now_s - connection.last_discovered_s > _DRAIN_DELAY_S
            if (
                (has_ended or is_abandoned)
                and not connection.socket.poll(0)
                and not connection.monitor.poll(0)
            ):
                self.malformed_count += is_abandoned
                self._poller.unregister(connection.socket)
                self._poller.unregister(connection.monitor)
                self._connections.pop(endpoint).close()

    def _discover_endpoints(self, now_s: float) -> dict[str, Path | None]:
        if self._marker_path is None:
            assert self._endpoint is not None
            has_credentials = self._secure_socket or self._endpoint in self._connections
            return {self._endpoint: None if has_credentials else _find_key_file(self._endpoint)}
        if now_s - self._last_touch_s >= discovery.HEARTBEAT_INTERVAL_S:
            self._last_touch_s = now_s
            # The system removes the directory when its user logs out.
            self._marker_path = ensure_runtime_directory() / self._marker_path.name
            self._marker_path.touch()
        return discovery.find_endpoints(self._marker_path.parent)

    def _connect_endpoint(self, endpoint: str, key_file: Path | None) -> None:
        secure_socket = self._secure_socket
        if key_file:
            from streamface.system import keys  # `zmq.auth` is slow to import.

            try:
                key_pair = keys.read_key_pair(key_file)
            except UsageError:  # Its run has just ended.
                return
            secure_socket = partial(keys.secure_client, key_pair=key_pair, server_key=key_pair[0])
        socket = self._context.socket(zmq.SUB)
        socket.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
        # No high-water mark: a full queue would drop the newest events, whatever their type.
        socket.setsockopt(zmq.RCVHWM, 0)
        socket.setsockopt(zmq.IPV6, "[" in endpoint)
        # Detect within seconds that a remote machine went down without closing the connection.
        socket.setsockopt(zmq.TCP_KEEPALIVE, 1)
        socket.setsockopt(zmq.TCP_KEEPALIVE_IDLE, 3)
        socket.setsockopt(zmq.TCP_KEEPALIVE_INTVL, 1)
        if secure_socket:
            secure_socket(socket)
        for prefix in self._prefixes:
            socket.subscribe(prefix)
        connection = self._connections[endpoint] = _PublisherConnection(socket, endpoint)
        self._poller.register(connection.socket, zmq.POLLIN)
        self._poller.register(connection.monitor, zmq.POLLIN)

    def _release_resources(self) -> None:
        if self._marker_path:
            discovery.remove_file(self._marker_path)
        self._context.destroy(0)


def _find_key_file(endpoint: str) -> Path | None:
    """The key file for `endpoint`, if it is the default TCP endpoint of one of this user's runs."""
    if endpoint.startswith("tcp://127.0.0.1:"):
        with suppress(StreamfaceError):  # An explicit endpoint needs no runtime directory.
            return discovery.find_endpoints(ensure_runtime_directory()).get(endpoint)
    return None
