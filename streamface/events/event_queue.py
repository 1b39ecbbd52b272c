"""The queue between a subscriber's socket and its reader. It drops only old poses."""

import itertools
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import NamedTuple

from streamface.events.schema import Event, PoseEvent

MIN_RETAINED_POSE_COUNT = 30


class ReceivedEvent(NamedTuple):
    endpoint: str
    event: Event


class EventQueue:
    """A thread-safe FIFO queue that drops `pose` events older than `max_lag_s`.

    It never drops a source's first pose, or its newest `MIN_RETAINED_POSE_COUNT`.
    """

    def __init__(self, max_lag_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.is_closed = False
        self._max_lag_s = max_lag_s
        self._clock = clock
        self._key_counter = itertools.count()
        self._queue: OrderedDict[int, ReceivedEvent] = OrderedDict()
        self._queued_poses: dict[str, deque[tuple[int, float]]] = {}
        """For each source, the key and arrival time of its queued poses."""
        # Unlike `queue.Queue`'s lock, this is reentrant: a finalizer or signal may call `close`.
        self._condition = threading.Condition()
        self._ready_callbacks: list[Callable[[], object]] = []

    def put(self, received_event: ReceivedEvent) -> None:
        event = received_event.event
        with self._condition:
            key = next(self._key_counter)
            self._queue[key] = received_event
            if _is_droppable(event):
                self._queued_poses.setdefault(event.source, deque()).append((key, self._clock()))
                self._drop_old_poses(event.source)
            self._notify_readers()

    def get(self, timeout_s: float | None) -> ReceivedEvent | None:
        """The oldest event, or None if `timeout_s` elapses or the queue is closed."""
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self.is_closed, timeout_s)
            while self._queue and not self.is_closed:
                key, received_event = next(iter(self._queue.items()))
                source = received_event.event.source
                if _is_droppable(received_event.event):
                    self._drop_old_poses(source)
                    if key not in self._queue:
                        continue
                    self._queued_poses[source].popleft()
                    if not self._queued_poses[source]:
                        del self._queued_poses[source]
                return self._queue.pop(key)
            return None

    def add_ready_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, from any thread, as soon as `get` would not block."""
        with self._condition:
            self._ready_callbacks.append(callback)
            if self._queue or self.is_closed:
                self._notify_readers()

    def remove_ready_callback(self, callback: Callable[[], object]) -> None:
        with self._condition:
            if callback in self._ready_callbacks:
                self._ready_callbacks.remove(callback)

    def close(self) -> None:
        with self._condition:
            self.is_closed = True
            self._notify_readers()

    def _notify_readers(self) -> None:
        self._condition.notify_all()
        while self._ready_callbacks:
            self._ready_callbacks.pop()()

    def _drop_old_poses(self, source: str) -> None:
        poses = self._queued_poses[source]
        cutoff_s = self._clock() - self._max_lag_s
        while len(poses) > MIN_RETAINED_POSE_COUNT and poses[0][1] < cutoff_s:
            del self._queue[poses.popleft()[0]]


def _is_droppable(event: Event) -> bool:
    return isinstance(event, PoseEvent) and event.seq > 0
