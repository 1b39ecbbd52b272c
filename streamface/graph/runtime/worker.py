"""One worker's loop: receive records, run the stages, send the results, and acknowledge."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from time import monotonic
from typing import TYPE_CHECKING, Protocol

from streamface.errors import StreamfaceError
from streamface.frame import Frame, SourceRecord, SourceStatus
from streamface.graph.planning.job import WorkerJob
from streamface.graph.planning.ordering import EVENTS
from streamface.graph.runtime.chain import StageChain, create_run_context
from streamface.graph.runtime.control import WorkerCommand
from streamface.graph.runtime.credits import CreditTracker
from streamface.graph.runtime.shared_state import SharedState
from streamface.graph.runtime.source_reader import SourceReader
from streamface.graph.runtime.source_scheduler import SourceScheduler
from streamface.graph.transport.codec import Ack, FrameCodec

if TYPE_CHECKING:
    from streamface.graph.transport.sockets import WorkerSockets

log = logging.getLogger(__name__)

_MAX_BATCH_RECORDS = 32
_MAX_BATCH_BYTES = 6 << 20
_MAX_BATCH_DELAY_S = 0.04
_LIVE_CREDITS = 2
_SIDE_BRANCH_CREDITS = 3

type FrameObserver = Callable[[list[SourceRecord]], None]


class RecordProcessor(Protocol):
    """A segment's stages, in this process or on another machine."""

    def open(self) -> None: ...
    def process(self, records: list[SourceRecord]) -> list[SourceRecord]: ...
    def close(self, has_failed: bool) -> None: ...


type ChainFactory = Callable[[WorkerJob, threading.Event, FrameObserver], RecordProcessor]
"""Takes the job, the worker's `stop_event`, and a callback that sends records downstream."""


class Worker:
    def __init__(
        self,
        job: WorkerJob,
        shared_state: SharedState,
        observer: FrameObserver | None = None,
        create_chain: ChainFactory | None = None,
    ) -> None:
        """Without `create_chain`, the segment's stages run in this process."""
        plan, self._segment_index = job.plan, job.address[0]
        self._job = job
        self._observer = observer
        self._is_last = self._segment_index == len(plan.segments) - 1
        self._is_tail = self._segment_index == plan.tail_index
        self.stop_event = threading.Event()
        self._abort_event = threading.Event()
        ring_buffer = shared_state.create_ring_buffer(job.address)
        self._codec = FrameCodec(shared_state.memory.buffer, ring_buffer)
        self._sockets: WorkerSockets | None = None
        self._side_branch_credits = CreditTracker(_SIDE_BRANCH_CREDITS)
        self._deferred_ended_tracks: defaultdict[str, list[int]] = defaultdict(list)
        self._batch: list[SourceRecord] = []
        self._batch_byte_limit, self._batch_deadline_s = 0, 0.0

        context = create_run_context(plan, job.restarts, job.run_directory)
        self._chain: RecordProcessor
        if create_chain:
            self._chain = create_chain(job, self.stop_event, self._send_records)
        else:
            heartbeat = shared_state.get_heartbeat(job.address)
            self._chain = StageChain(
                job.segment.steps, job.sources, context, heartbeat, job.in_terminal
            )
        self._scheduler = None
        if self._segment_index == 0:
            step = job.segment.steps[0]
            readers = [
                SourceReader(step, source, context, shared_state.get_source_position(source.name))
                for source in job.sources
            ]
            sends_pixels = bool(job.segment.downstream_inputs - {EVENTS})
            credits = None if self._is_last else CreditTracker(_LIVE_CREDITS, sends_pixels)
            self._scheduler = SourceScheduler(readers, credits, self._flush_batch)

    def run(self, on_ready: Callable[[], None], on_serving: Callable[[], None]) -> None:
        """`on_serving` is called if a `ServingStage` stays open after the others have closed."""
        with ExitStack() as serving_stages:
            if self._run_chain(on_ready, serving_stages) and not self.stop_event.is_set():
                on_serving()
                self.stop_event.wait()

    def close_stages(self, is_complete: bool) -> None:
        try:
            self._chain.close(has_failed=not is_complete)
        except StreamfaceError as error:
            if is_complete:
                raise
            log.debug("While aborting: %s", error)  # Only the first failure is reported.

    def handle_command(self, command: WorkerCommand) -> None:
        """Called from another thread."""
        if command.action in ("stop", "abort"):
            self.stop_event.set()
        if command.action == "abort":
            self._abort_event.set()
        if command.action == "gap" and command.side_branch:
            for source in command.sources:
                self._side_branch_credits.reset_source(source)
        elif (scheduler := self._scheduler) is None:
            return
        elif command.action == "gap":
            scheduler.report_gap(command.sources, command.reason)
        elif command.action == "start":
            scheduler.start()
        else:
            scheduler.stop(abort=command.action == "abort")

    def _run_chain(self, on_ready: Callable[[], None], serving_stages: ExitStack) -> bool:
        """Returns whether a stage was left open, for `serving_stages` to close."""
        if len(self._job.plan.segments) > 1:
            from streamface.graph.transport import sockets

            self._sockets = sockets.WorkerSockets(self._job, self._codec)
        is_complete, close_serving_stages = False, None
        try:
            self._chain.open()
            on_ready()
            if self._scheduler:
                self._process_sources(self._scheduler)
            elif self._sockets:
                self._process_messages(self._sockets)
            is_complete = not self._abort_event.is_set()
            if is_complete and self._job.keep_serving and isinstance(self._chain, StageChain):
                close_serving_stages = self._chain.detach_serving_stages()
            if close_serving_stages:
                serving_stages.callback(close_serving_stages)
        finally:
            try:
                self.close_stages(is_complete)
            finally:
                if self._sockets:
                    self._sockets.close(deliver_pending=is_complete)
                # Both are in reference cycles, which would keep the shared memory mapped.
                self._codec.detach_memory()
                self._scheduler = None
        return close_serving_stages is not None

    def _process_sources(self, scheduler: SourceScheduler) -> None:
        done_event = threading.Event()
        ack_thread = threading.Thread(target=self._receive_acks, args=(done_event,), daemon=True)
        ack_thread.start()
        try:
            with closing(scheduler.iterate_records()) as records:
                for record in records:
                    self._add_to_batch(self._chain.process([record]))
                    is_status = isinstance(record, SourceStatus)
                    if scheduler.may_block or is_status or self._is_batch_full():
                        self._flush_batch()
            if not self._abort_event.is_set():
                self._send_finished_sources([source.name for source in self._job.sources])
        finally:
            scheduler.stop(abort=True)
            done_event.set()
            if self._sockets:
                self._sockets.interrupt_receive()
            ack_thread.join()

    def _receive_acks(self, done_event: threading.Event) -> None:
        while self._sockets and not done_event.is_set():
            if message := self._sockets.receive_message():
                self._handle_acks(message.acks)

    def _process_messages(self, sockets: WorkerSockets) -> None:
        unfinished_sources = {source.name for source in self._job.sources}
        # Records that were queued for the previous worker are stale, up to the status of the gap.
        expects_gap = self._job.restarts and not self._job.segment.side_branch
        stale_sources = set(unfinished_sources if expects_gap else ())
        while unfinished_sources and not self._abort_event.is_set():
            if message := sockets.receive_message():
                records = message.records
                if stale_sources:
                    stale_sources -= {
                        record.source for record in records if isinstance(record, SourceStatus)
                    }
                    records = [record for record in records if record.source not in stale_sources]
                self._handle_acks(message.acks)
                self._add_to_batch(self._chain.process(records))
                self._send_finished_sources(message.finished_sources)
                self._codec.release_received_images()
                unfinished_sources.difference_update(message.finished_sources)

    def _handle_acks(self, acks: list[Ack]) -> None:
        for ack in acks:
            if ack.side_branch:
                self._side_branch_credits.acknowledge_frames(ack.source, ack.index)
            elif self._scheduler:
                self._scheduler.acknowledge_frames(ack.source, ack.index)

    def _add_to_batch(self, records: list[SourceRecord]) -> None:
        if not self._batch:
            self._batch_byte_limit = self._codec.encoded_pixel_bytes + _MAX_BATCH_BYTES
            self._batch_deadline_s = monotonic() + _MAX_BATCH_DELAY_S
        for record in records:
            if self._sockets and not self._is_last and self._admit_downstream(record):
                encoded_record = self._codec.encode_record(
                    record, self._job.segment.downstream_inputs
                )
                self._sockets.add_record(self._segment_index + 1, record.source, encoded_record)
            if isinstance(record, Frame):
                record.image = record.overlay = None  # Lets the decoder reuse its buffer.
        self._batch += records

    def _send_records(self, records: list[SourceRecord]) -> None:
        self._add_to_batch(records)
        self._flush_batch()

    def _admit_downstream(self, record: SourceRecord) -> bool:
        """Returns False for a live frame that must be skipped, as side branches have no credit.

        The `ended_tracks` of a skipped frame are added to the source's next admitted record.
        """
        if not (self._is_tail and record.live):
            return True
        if isinstance(record, Frame):
            if not self._side_branch_credits.has_credit(record.source, is_live=True):
                self._deferred_ended_tracks[record.source] += record.ended_tracks
                return False
            self._side_branch_credits.record_sent_frame(record)
        deferred_track_ids = self._deferred_ended_tracks.pop(record.source, [])
        record.ended_tracks = deferred_track_ids + record.ended_tracks
        return True

    def _is_batch_full(self) -> bool:
        return (
            len(self._batch) >= _MAX_BATCH_RECORDS
            or self._codec.encoded_pixel_bytes >= self._batch_byte_limit
            or monotonic() >= self._batch_deadline_s
        )

    def _send_finished_sources(self, sources: list[str]) -> None:
        if self._sockets and not self._is_last:
            for source in sources:
                self._sockets.add_finished_source(self._segment_index + 1, source)
        self._flush_batch()

    def _flush_batch(self) -> None:
        batch, self._batch = self._batch, []
        if batch and self._observer:
            self._observer(batch)
        if self._sockets:
            if self._is_tail or self._is_last:
                self._acknowledge_batch(self._sockets, batch)
            self._sockets.flush()

    def _acknowledge_batch(self, sockets: WorkerSockets, batch: list[SourceRecord]) -> None:
        """Live frames are acknowledged by the tail segment; a file's, after the side branches."""
        last_frames = {record.source: record for record in batch if isinstance(record, Frame)}
        for frame in last_frames.values():
            if not (frame.live or self._is_last):
                continue
            ack = Ack(frame.source, frame.index or 0, side_branch=frame.live and not self._is_tail)
            if self._scheduler:
                self._handle_acks([ack])
            else:
                sockets.add_ack(self._job.plan.tail_index if ack.side_branch else 0, ack)
