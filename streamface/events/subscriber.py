"""Receive the events of running pipelines. Imports no array, video or model library."""

import logging
import re
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from typing import NamedTuple, Self

from streamface.errors import UsageError
from streamface.events.event_queue import EventQueue, ReceivedEvent
from streamface.events.receiver import Receiver
from streamface.events.schema import TYPE_PATTERN, Event, format_topic

log = logging.getLogger(__name__)


class Gap(NamedTuple):
    """Events of one type and source that the reader did not receive."""

    type: str
    source: str
    missed: int


class Subscription:
    """An iterator of events, for `for` or `async for`. It ends only when it is closed."""

    def __init__(
        self, receiver: Receiver, event_queue: EventQueue, on_gap: Callable[[Gap], object]
    ) -> None:
        self.missed = 0
        """The total number of events in all gaps so far."""
        self._receiver = receiver
        self._event_queue = event_queue
        self._on_gap = on_gap
        self._last_seq: dict[tuple[str, str, str], int] = {}
        self._finalize = weakref.finalize(self, receiver.close)

    @property
    def malformed(self) -> int:
        """The number of messages that were dropped as invalid or oversized."""
        return self._receiver.malformed_count

    def get(self, timeout: float | None = None) -> Event | None:
        """The next event, or None if `timeout` seconds pass first or the subscription closes."""
        received_event = self._event_queue.get(timeout)
        if received_event is not None:
            self._detect_gap(received_event)
            return received_event.event
        if self._receiver.error is not None:
            raise self._receiver.error
        return None

    def close(self) -> None:
        """Stop listening. Safe from any thread, and ends a loop that is waiting."""
        self._finalize()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if (event := self.get()) is None:
            raise StopIteration
        return event

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        import asyncio  # Slow to import, and `listen` does not need it.

        while True:
            # Always yield to the event loop, so that a backlog does not starve other tasks.
            ready_event = asyncio.Event()
            callback = partial(asyncio.get_running_loop().call_soon_threadsafe, ready_event.set)
            self._event_queue.add_ready_callback(callback)
            try:
                await ready_event.wait()
            finally:
                self._event_queue.remove_ready_callback(callback)
            if (event := self.get(0)) is not None:
                return event
            if self._event_queue.is_closed:
                raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def _detect_gap(self, received_event: ReceivedEvent) -> None:
        event = received_event.event
        stream_key = (received_event.endpoint, event.type, event.source)
        # Neither a late subscription nor a `seq` that a restarted run has reset is a gap.
        missed_count = event.seq - self._last_seq.get(stream_key, event.seq) - 1
        self._last_seq[stream_key] = event.seq
        if missed_count > 0:
            self.missed += missed_count
            self._on_gap(Gap(event.type, event.source, missed_count))


def subscribe(
    endpoint: str | None = None,
    *,
    types: Iterable[str] | None = None,
    source: str | None = None,
    on_gap: Callable[[Gap], object] | None = None,
    max_lag_s: float = 1.0,
    key: str | PathLike[str] | None = None,
    server_key: str | PathLike[str] | None = None,
) -> Subscription:
    """Listen to this user's runs on this machine, present and future, or to one `endpoint`.

    `types` and `source` filter the events. A reader that falls more than `max_lag_s` behind
    loses old poses, and no other events. `on_gap` is called before the event that follows a gap;
    without it, gaps are logged. For an encrypted endpoint, `key` is the subscriber's secret key
    file, and `server_key` is the run's public key file.
    """
    event_types = {types} if isinstance(types, str) else set(types or ())
    for event_type in event_types:
        if not re.fullmatch(TYPE_PATTERN, event_type):
            raise UsageError(
                f"{event_type!r} is not an event type. Use one name, such as identity."
            )
    prefixes = [
        format_topic(name, source) if source else f"{name}/".encode() for name in event_types
    ]
    secure_socket = None
    if key or server_key:
        if not (key and server_key and endpoint):
            raise UsageError(
                "An encrypted endpoint needs all of: the endpoint, the key and the server key."
            )
        from streamface.system import keys  # `zmq.auth` is slow to import.

        key_pair, server_public_key = keys.read_key_pair(key), keys.read_public_key(server_key)
        secure_socket = partial(keys.secure_client, key_pair=key_pair, server_key=server_public_key)

    def matches_source(event: Event) -> bool:
        return not source or event.source == source

    event_queue = EventQueue(max_lag_s)
    receiver = Receiver(endpoint, prefixes or [b""], matches_source, event_queue, secure_socket)
    return Subscription(receiver, event_queue, on_gap or _log_gap)


def _log_gap(gap: Gap) -> None:
    level = logging.INFO if gap.type == "pose" else logging.WARNING
    log.log(level, "missed %d %s events of %s", gap.missed, gap.type, gap.source)
