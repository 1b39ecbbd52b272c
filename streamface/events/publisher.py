"""Publishes events on a ZeroMQ socket. A slow subscriber never blocks the publisher."""

import itertools
import re
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import zmq

from streamface.errors import StreamfaceError, UsageError
from streamface.events import discovery
from streamface.events.presence import Presence
from streamface.events.schema import MAX_MESSAGE_BYTES, Event, encode_msgpack, format_topic
from streamface.system.runtime_directory import ensure_runtime_directory

MAX_SUBSCRIPTION_BYTES = 4096
MAX_QUEUED_MESSAGES = 4096  # For each subscriber.
_MAX_SUBSCRIPTIONS_PER_POLL = 256
PRESENT_INTERVAL_S = 1.0
_POLL_INTERVAL_S = 0.025
_LINGER_MS = 2000
_HANDSHAKE_TIMEOUT_S = 3.0
# A ZeroMQ client retries an unavailable endpoint every 100 to 200 ms.
_RECONNECT_DELAY_S = 0.35
_SEND_MORE = int(zmq.SNDMORE)


class Publisher:
    """An XPUB socket at `endpoint` or, without one, in the per-user runtime directory.

    With the secret `key` file it is encrypted, and admits only the public keys in `allow`.
    """

    def __init__(
        self, endpoint: str | None = None, key: str | None = None, allow: Sequence[str] = ()
    ) -> None:
        if bool(key) != bool(allow) or (key and not endpoint):
            raise UsageError("Set publish.key, publish.allow and --publish together.")
        if endpoint and not key:
            _require_local_endpoint(endpoint)
        self.files: list[Path] = []
        """The socket file, or the endpoint's address and key files. `close` removes them."""
        self.malformed_count = 0
        """The number of messages from peers that were not subscriptions."""
        self.oversized_count = 0
        """The number of events that were too large to send."""
        self._prefixes: set[bytes] = set()
        self._presence: dict[str, tuple[Presence, itertools.count[int]]] = {}
        self._lock = threading.Lock()
        self._close_event = threading.Event()
        self._has_sent = False
        with ExitStack() as stack:
            # Subscribers stop reading soon after the file is removed, so remove it last.
            stack.callback(self._remove_files)
            self._socket = stack.enter_context(zmq.Context()).socket(zmq.XPUB)
            stack.callback(self._socket.close, _LINGER_MS)
            self._socket.setsockopt(zmq.XPUB_VERBOSE, 1)
            self._socket.setsockopt(zmq.SNDHWM, MAX_QUEUED_MESSAGES)
            self._socket.setsockopt(zmq.MAXMSGSIZE, MAX_SUBSCRIPTION_BYTES)
            if key:
                from streamface.system import keys  # `zmq.auth` is slow to import.

                key_pair, allowed_keys = keys.read_key_pair(key), keys.read_allowed_keys(allow)
                stack.callback(keys.secure_server(self._socket, key_pair, allowed_keys).stop)
            self._directory: Path | None = None
            if endpoint:
                self.endpoint = self._bind_endpoint(endpoint)
            else:
                self._directory = ensure_runtime_directory()
                self.endpoint = self._bind_in_directory(self._directory, stack)
            self._bind_time_s = time.monotonic()
            self._thread = threading.Thread(
                target=self._serve_subscribers, name="publisher", daemon=True
            )
            self._thread.start()
            self._resources = stack.pop_all()

    def send(self, events: Iterable[Event]) -> None:
        if not self._has_sent:
            self._wait_for_subscribers()
            self._has_sent = True
        with self._lock:
            for event in events:
                if event.source not in self._presence:
                    self._presence[event.source] = Presence(event.source), itertools.count()
                presence = self._presence[event.source][0]
                presence.update(event)
                if presence.state == "ended":
                    del self._presence[event.source]
                if self._prefixes:
                    self._send_event(event)

    def close(self) -> None:
        """Wait up to `_LINGER_MS` for queued events to be sent, then remove the endpoint."""
        self._close_event.set()
        self._thread.join()
        self._resources.close()

    def _send_event(self, event: Event) -> None:
        topic = format_topic(event.type, event.source)
        if not topic.startswith(tuple(self._prefixes)):
            return
        payload = encode_msgpack(event)
        if len(payload) > MAX_MESSAGE_BYTES:
            self.oversized_count += 1
            return
        self._socket.send(topic, _SEND_MORE)
        self._socket.send(payload)

    def _serve_subscribers(self) -> None:
        """Read subscriptions and send `present` events, even while no frames arrive."""
        next_present_s = time.monotonic() + PRESENT_INTERVAL_S
        while not self._close_event.wait(_POLL_INTERVAL_S):
            with self._lock:
                if self._read_subscriptions() or time.monotonic() >= next_present_s:
                    next_present_s = time.monotonic() + PRESENT_INTERVAL_S
                    for presence, seq_counter in self._presence.values():
                        self._send_event(presence.create_event(next(seq_counter)))

    def _read_subscriptions(self) -> bool:
        """Returns whether one was added. The count is bounded, so that events are not delayed."""
        has_new_subscription = False
        for _ in range(_MAX_SUBSCRIPTIONS_PER_POLL):
            if not self._socket.poll(0):
                break
            message = self._socket.recv()
            if message[:1] == b"\x01":
                self._prefixes.add(message[1:])
                has_new_subscription = True
            elif message[:1] == b"\x00":
                self._prefixes.discard(message[1:])
            else:
                self.malformed_count += 1
        return has_new_subscription

    def _wait_for_subscribers(self) -> None:
        """Delay the first event until subscribers that started before this run are connected."""
        if self._directory is None:
            time.sleep(max(0.0, self._bind_time_s + _RECONNECT_DELAY_S - time.monotonic()))
        deadline_s = time.monotonic() + _HANDSHAKE_TIMEOUT_S
        while time.monotonic() < deadline_s:
            expected_topics = (
                discovery.find_handshake_topics(self._directory) if self._directory else set()
            )
            with self._lock:
                self._read_subscriptions()
                if expected_topics <= self._prefixes:
                    return
            time.sleep(0.005)

    def _bind_in_directory(self, directory: Path, stack: ExitStack) -> str:
        discovery.remove_stale_sockets(directory)
        path = directory / f"{discovery.generate_id()}.sock"
        if zmq.has("ipc") and len(bytes(path)) < zmq.IPC_PATH_MAX_LEN:
            return self._bind_endpoint(f"ipc://{path}")
        from streamface.system import keys

        # Any local user can connect to a loopback port, but only this user can read the key.
        endpoint_file = path.with_suffix(".tcp")
        key_file = discovery.get_key_path(endpoint_file)
        self.files += [endpoint_file, key_file]
        key_pair = keys.create_shared_key(key_file)
        stack.callback(keys.secure_server(self._socket, key_pair, {key_pair[0]}).stop)
        endpoint = self._bind_endpoint("tcp://127.0.0.1:*")
        endpoint_file.write_text(endpoint)
        return endpoint

    def _bind_endpoint(self, endpoint: str) -> str:
        is_file = endpoint.startswith("ipc://") and not endpoint.startswith("ipc://@")
        path = Path(endpoint.removeprefix("ipc://"))
        # ZeroMQ deletes any file at an ipc path, even a user's file or another run's socket.
        if is_file and path.exists() and not discovery.is_stale_socket(path):
            raise StreamfaceError(f"Cannot publish on {endpoint}: it is in use. Choose another.")
        self._socket.setsockopt(zmq.IPV6, "[" in endpoint)
        try:
            self._socket.bind(endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:"))
        except zmq.ZMQError as error:
            error_class = StreamfaceError if error.errno == zmq.EADDRINUSE else UsageError
            raise error_class(
                f"Cannot publish on {endpoint}: {zmq.strerror(error.errno or 0)}. "
                "Specify a free endpoint, such as tcp://127.0.0.1:5555."
            ) from None
        if is_file:
            self.files.append(path.absolute())
        return self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def _remove_files(self) -> None:
        for path in self.files:
            discovery.remove_file(path)


def _require_local_endpoint(endpoint: str) -> None:
    scheme, _, address = endpoint.partition("://")
    if scheme not in ("tcp", "ipc"):
        raise UsageError(f"{endpoint} is not an endpoint. Use one such as tcp://127.0.0.1:5555.")
    host = address.rpartition(":")[0] or address
    if scheme == "tcp" and not re.fullmatch(r"localhost|\[::1\]|127(\.\d+){3}", host):
        raise UsageError(
            f"{endpoint} can be reached from other machines, which needs keys. Make them with "
            "`streamface keys`, and set publish.key and publish.allow; or use tcp://127.0.0.1:PORT."
        )
