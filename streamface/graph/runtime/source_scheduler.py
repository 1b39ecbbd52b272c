"""Takes records from the sources in round-robin order, as fast as credits allow."""

import os
import threading
from collections.abc import Callable, Generator, Iterator
from time import monotonic

from streamface.frame import Frame, SourceRecord, SourceStatus
from streamface.graph.runtime.credits import CreditTracker
from streamface.graph.runtime.frame_queue import FrameQueue
from streamface.graph.runtime.source_reader import INTERRUPTED, SourceReader
from streamface.media.sources import Source

_STOP_TIMEOUT_S = 0.5


class SourceScheduler:
    """Files are read sequentially. Each live source has a thread, with no backpressure.

    `iterate_records` runs in the worker's thread. Other threads may call the other methods.
    """

    def __init__(
        self,
        readers: list[SourceReader],
        credits: CreditTracker | None,
        before_wait: Callable[[], None],
    ) -> None:
        self._readers = {reader.source.name: reader for reader in readers}
        self.may_block = any(_can_block(reader.source) for reader in readers)
        """If true, the sources are read in daemon threads, which a stop can abandon."""
        self._credits = credits
        self._before_wait = before_wait
        self._condition = threading.Condition()
        self._frame_queues: dict[str, FrameQueue] = {}
        self._producers: list[Iterator[SourceRecord]] = []
        self._last_records: dict[str, tuple[int | None, float | None, bool]] = {}
        """For each source: its last record's `index` and `t`, and whether it was online."""
        self._error: BaseException | None = None
        self._is_started = self._is_aborted = self._has_stop_timed_out = False
        self._stop_time_s: float | None = None

    def iterate_records(self) -> Generator[SourceRecord]:
        return self._read_in_threads() if self.may_block else self._read_synchronously()

    def start(self) -> None:
        """Call this when every worker is ready. Live frames read earlier would be dropped."""
        with self._condition:
            self._is_started = True
            self._condition.notify_all()

    def stop(self, abort: bool = False) -> None:
        with self._condition:
            self._stop_time_s = self._stop_time_s or monotonic()
            self._is_aborted |= abort
            self._condition.notify_all()
        for reader in self._readers.values():
            reader.interrupt()

    def acknowledge_frames(self, source: str, last_index: int) -> None:
        with self._condition:
            if self._credits:
                self._credits.acknowledge_frames(source, last_index)
            self._condition.notify_all()

    def report_gap(self, sources: list[str], reason: str) -> None:
        """After a loss of state downstream, send `offline` and `online`, which ends all tracks."""
        with self._condition:
            for source in filter(self._frame_queues.__contains__, sources):
                if self._credits:
                    self._credits.reset_source(source)
                index, t, was_online = self._last_records.get(source, (None, None, False))
                reader = self._readers[source]
                statuses = [reader.create_status("offline", reason)]
                if was_online:
                    statuses.append(reader.create_status("online"))
                for status in reversed(statuses):
                    status.index, status.t = index, t
                    self._frame_queues[source].prepend_status(status)
            self._condition.notify_all()

    def _read_files(self) -> Iterator[SourceRecord]:
        file_readers = [reader for reader in self._readers.values() if not reader.source.live]
        for reader in file_readers:
            # Downstream stages have opened the first file, so it needs a final status.
            if self._stop_time_s is None or reader is file_readers[0]:
                yield from reader.read_records()

    def _read_synchronously(self) -> Generator[SourceRecord]:
        credits = self._credits
        for record in self._read_files():
            if credits and isinstance(record, Frame):
                if not credits.has_credit(record.source, is_live=False):
                    self._before_wait()
                with self._condition:
                    while not (
                        credits.has_credit(record.source, is_live=False) or self._is_aborted
                    ):
                        self._condition.wait()
                    credits.record_sent_frame(record)
            if self._is_aborted:
                return
            yield record

    def _read_in_threads(self) -> Generator[SourceRecord]:
        live_readers = [reader for reader in self._readers.values() if reader.source.live]
        with self._condition:
            self._condition.wait_for(lambda: self._is_started or self._stop_time_s)
            self._frame_queues = {reader.source.name: FrameQueue() for reader in live_readers}
        self._producers = [reader.read_records() for reader in live_readers] + [self._read_files()]
        for producer in list(self._producers):
            threading.Thread(target=self._enqueue_records, args=(producer,), daemon=True).start()
        while record := self._wait_for_record():
            yield record

    def _enqueue_records(self, producer: Iterator[SourceRecord]) -> None:
        try:
            for record in producer:
                with self._condition:
                    if self._has_stop_timed_out or self._is_aborted:
                        return
                    frame_queue = self._frame_queues.setdefault(record.source, FrameQueue())
                    frame_queue.put(record)
                    self._condition.notify_all()
                    while not record.live and len(frame_queue) > 1 and not self._is_aborted:
                        self._condition.wait()
        except BaseException as error:
            self._error = error
        finally:
            with self._condition:
                self._producers.remove(producer)
                self._condition.notify_all()

    def _wait_for_record(self) -> SourceRecord | None:
        """Returns None after an abort, or when every source has finished."""
        with self._condition:
            while not self._is_aborted:
                if self._error:
                    raise self._error
                if record := self._pop_record():
                    return record
                if not self._frame_queues and (self._has_stop_timed_out or not self._producers):
                    break
                if self._stop_time_s is None or self._has_stop_timed_out:
                    self._condition.wait()
                elif not self._condition.wait(self._stop_time_s + _STOP_TIMEOUT_S - monotonic()):
                    self._end_blocked_sources()
        return None

    def _pop_record(self) -> SourceRecord | None:
        """The next record of the least recently served source that can send one."""
        credits = self._credits
        for source, frame_queue in self._frame_queues.items():
            if not frame_queue:
                continue
            record = frame_queue.peek()
            is_status = isinstance(record, SourceStatus)
            if is_status or credits is None or credits.has_credit(source, record.live):
                break
        else:
            return None
        frame_queue.pop()
        # Reinserting the queue moves its source to the end of the round-robin order.
        del self._frame_queues[source]
        if isinstance(record, Frame) or not record.is_final:
            self._frame_queues[source] = frame_queue
        if credits and isinstance(record, Frame):
            credits.record_sent_frame(record)
        if not record.live:
            self._condition.notify_all()
        is_online = isinstance(record, Frame) or record.state == "online"
        self._last_records[source] = (record.index, record.t, is_online)
        return record

    def _end_blocked_sources(self) -> None:
        """Queue a final status for each source. Records after a final status are never popped."""
        self._has_stop_timed_out = True
        for source, frame_queue in self._frame_queues.items():
            frame_queue.drop_live_frames()
            frame_queue.put(self._readers[source].create_status("ended", INTERRUPTED))


def _can_block(source: Source) -> bool:
    """Whether a read can block indefinitely, as on a live source or a pipe."""
    path = source.path or ""
    return source.live or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    )
