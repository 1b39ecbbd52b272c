"""Starts a plan's workers, restarts those that die, and releases all of a run's resources."""

import logging
import os
import queue
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from time import monotonic

import msgspec

from streamface.errors import StreamfaceError
from streamface.frame import SourceRecord
from streamface.graph.planning.job import WorkerAddress, WorkerJob, list_worker_addresses
from streamface.graph.planning.pipeline import MAIN_WORKER, Pipeline
from streamface.graph.planning.plan import plan_pipeline
from streamface.graph.runtime.chain import StageCrashError
from streamface.graph.runtime.control import WorkerCommand, WorkerLostError
from streamface.graph.runtime.hosts import ProcessHost, ThreadHost, WorkerHost
from streamface.graph.runtime.outcome import RunOutcome
from streamface.graph.runtime.shared_state import SharedState
from streamface.graph.runtime.watchdog import CHECK_INTERVAL_S, is_compiling
from streamface.graph.runtime.worker import FrameObserver
from streamface.media.sources import Source

log = logging.getLogger(__name__)

_MAX_RESTARTS_PER_MINUTE: dict[type, int] = {StageCrashError: 3, WorkerLostError: 20}
_ABORT_TIMEOUT_S = 5.0
_FINAL_RESTART_TIMEOUT_S = 15.0


class Run:
    """One run of a pipeline. The constructor validates the pipeline; `execute` starts workers."""

    def __init__(
        self,
        pipeline: Pipeline,
        sources: Iterable[Source],
        on_frames: FrameObserver | None = None,
    ) -> None:
        """`on_frames` gets all frames, without images, and all statuses. It blocks the run."""
        self.plan = plan_pipeline(pipeline, sources)
        self.outcome = RunOutcome([source.name for source in self.plan.sources])
        self._on_frames = on_frames
        self._on_serving: Callable[[RunOutcome], None] | None = None
        # `SimpleQueue.put` is reentrant, which `stop` needs in a signal handler.
        self._notifications: queue.SimpleQueue[tuple[WorkerHost | None, str]] = queue.SimpleQueue()
        self._hosts: dict[WorkerAddress, WorkerHost] = {}
        self._failure_times: defaultdict[tuple[WorkerAddress, type], list[float]] = defaultdict(
            list
        )
        self._error: BaseException | None = None
        self._is_started = self._is_stopping = self._has_logged_compilation = False
        self._deadline: tuple[float, BaseException] | None = None
        """The time by which the run must end, and the error to raise otherwise."""

    def stop(self) -> None:
        """End the sources and finish the outputs. A second call aborts. Safe in signal handlers."""
        self._notifications.put((None, "stop"))

    def execute(self, on_serving: Callable[[RunOutcome], None] | None = None) -> RunOutcome:
        """Run to the end. A failed source is recorded in the outcome; any other failure is raised.

        With `on_serving`, a run of files that has a `ServingStage` lasts until `stop`.
        `on_serving` is called once the outputs are complete.
        """
        self._on_serving = on_serving
        with ExitStack() as stack:
            self._shared_state = SharedState(self.plan)
            stack.enter_context(closing(self._shared_state.memory))
            job = self._create_job(stack)
            try:
                # Processes start first, so that their imports overlap with those of the threads.
                for address in sorted(list_worker_addresses(self.plan), key=self._is_in_main):
                    self._start_worker(msgspec.structs.replace(job, address=address))
                self._supervise_workers()
            except BaseException as error:
                self._abort_workers(error, _ABORT_TIMEOUT_S)
                self._supervise_workers()
            del self._shared_state
        if self._error:
            raise self._error
        return self.outcome

    def _create_job(self, stack: ExitStack) -> WorkerJob:
        """The template of every worker's job. `stack` removes its run directory."""
        job = WorkerJob(self.plan, (0, 0), memory_handle=self._shared_state.memory.handle)
        job.in_terminal = os.isatty(2)
        has_live_source = any(source.live for source in self.plan.sources)
        job.keep_serving = self._on_serving is not None and not has_live_source
        if len(self.plan.segments) > 1:
            import zmq

            from streamface.graph.transport.sockets import choose_endpoints

            job.run_directory = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="streamface-", ignore_cleanup_errors=True)
            )
            job.token = os.urandom(8)
            worker_count = len(list_worker_addresses(self.plan))
            job.endpoints = choose_endpoints(worker_count, job.run_directory)
            if job.endpoints[0].startswith("tcp"):
                job.socket_keys = zmq.curve_keypair()
        return job

    def _is_in_main(self, address: WorkerAddress) -> bool:
        return self.plan.segments[address[0]].worker == MAIN_WORKER

    def _start_worker(self, job: WorkerJob) -> None:
        def notify_supervisor(host: WorkerHost, notification: str) -> None:
            self._notifications.put((host, notification))

        host: WorkerHost
        if self._is_in_main(job.address):
            observer = self._observe_records if job.address[0] == self.plan.tail_index else None
            host = ThreadHost(job, self._shared_state, notify_supervisor, observer)
        else:
            host = ProcessHost(job, self._shared_state, notify_supervisor)
        self._hosts[job.address] = host

    def _observe_records(self, records: list[SourceRecord]) -> None:
        self.outcome.record_frames(records)
        if self._on_frames:
            self._on_frames(records)

    def _supervise_workers(self) -> None:
        next_check_s = monotonic() + CHECK_INTERVAL_S
        while self._hosts:
            timeout_s = max(0, next_check_s - monotonic())
            try:
                host, notification = self._notifications.get(timeout=timeout_s)
            except queue.Empty:
                self._check_timeouts()
                next_check_s = monotonic() + CHECK_INTERVAL_S
                continue
            if host is None:
                self._handle_stop_request()
            elif self._hosts.get(host.job.address) is host:
                match notification:
                    case "ready":
                        self._handle_ready(host)
                    case "compiling":
                        self._handle_compilation(host)
                    case "serving":
                        host.is_serving = True
                    case "exited":
                        self._handle_exit(host)
                self._announce_serving()

    def _announce_serving(self) -> None:
        """Call `on_serving`, once, when all remaining workers are serving."""
        is_all_serving = self._hosts and all(host.is_serving for host in self._hosts.values())
        if self._on_serving and is_all_serving and not (self._is_stopping or self._error):
            on_serving, self._on_serving = self._on_serving, None
            on_serving(self.outcome)

    def _check_timeouts(self) -> None:
        if self._deadline and monotonic() > self._deadline[0]:
            self._abort_workers(self._deadline[1], _ABORT_TIMEOUT_S)
        for host in self._hosts.values():
            if isinstance(host, ThreadHost) and is_compiling():
                self._handle_compilation(host)
            if hang_message := host.watchdog.detect_hang(self._is_stopping):
                host.kill_worker(StageCrashError(hang_message))
            elif monotonic() > host.kill_deadline_s:
                worker_name = host.job.segment.worker
                host.kill_worker(StageCrashError(f"The worker '{worker_name}' did not stop."))

    def _handle_compilation(self, host: WorkerHost) -> None:
        host.watchdog.reset_timer()
        if not self._has_logged_compilation:
            self._has_logged_compilation = True
            log.info("Compiling for this machine. This takes a few seconds on the first run.")

    def _handle_stop_request(self) -> None:
        if self._is_stopping:
            error = StreamfaceError("Stopped before the outputs were finished.")
            self._abort_workers(error, timeout_s=1)
        self._is_stopping = True
        self._broadcast_command(WorkerCommand("stop"))

    def _handle_ready(self, host: WorkerHost) -> None:
        host.is_ready = True
        job = host.job
        if job.restarts and job.address[0] > 0:
            reason = f"the worker '{job.segment.worker}' was restarted"
            sources = [source.name for source in job.sources]
            self._broadcast_command(WorkerCommand("gap", sources, job.segment.side_branch, reason))
        if self._is_started or all(other_host.is_ready for other_host in self._hosts.values()):
            self._is_started = True
            self._broadcast_command(WorkerCommand("start"))

    def _handle_exit(self, host: WorkerHost) -> None:
        del self._hosts[host.job.address]
        if host.error is None or self._error:
            return
        if not (self._is_restartable(host) and self._consume_restart_budget(host)):
            self._abort_workers(host.error, _ABORT_TIMEOUT_S)
            return
        log.warning("%s Restarting it.", str(host.error).rstrip(".") + ".")
        job = msgspec.structs.replace(
            host.job, restarts=host.job.restarts + 1, finished_sources=self.outcome.finished_sources
        )
        self._start_worker(job)
        if self._is_stopping:
            self._broadcast_command(WorkerCommand("stop"))
        if self._is_stopping or all(segment_index > 0 for segment_index, _ in self._hosts):
            # The sources' final statuses may have been lost with the worker, and are not resent.
            self._deadline = monotonic() + _FINAL_RESTART_TIMEOUT_S, host.error

    def _is_restartable(self, host: WorkerHost) -> bool:
        """Only live sources can continue: a file's results would lack frames and tracks."""
        job, finished_sources = host.job, self.outcome.finished_sources
        error_class = type(host.error)
        if isinstance(host, ThreadHost) or error_class not in _MAX_RESTARTS_PER_MINUTE:
            return False
        if error_class is StageCrashError and (self._is_stopping or not self._is_started):
            return False
        active_sources = [source for source in job.sources if source.name not in finished_sources]
        # A side branch may still be processing a file that the tail segment has finished.
        affected_sources = job.sources if job.segment.side_branch else active_sources
        return bool(active_sources) and all(source.live for source in affected_sources)

    def _consume_restart_budget(self, host: WorkerHost) -> bool:
        """Record a failure. Returns whether it is within `_MAX_RESTARTS_PER_MINUTE`."""
        error_class, now_s = type(host.error), monotonic()
        failure_times = self._failure_times[host.job.address, error_class]
        failure_times[:] = [time_s for time_s in failure_times if time_s > now_s - 60] + [now_s]
        return len(failure_times) <= _MAX_RESTARTS_PER_MINUTE[error_class]

    def _abort_workers(self, error: BaseException, timeout_s: float) -> None:
        """Fail the run with its first error. Workers that outlast `timeout_s` are killed."""
        self._error = self._error or error
        for host in self._hosts.values():
            host.kill_deadline_s = min(host.kill_deadline_s, monotonic() + timeout_s)
        self._broadcast_command(WorkerCommand("abort"))

    def _broadcast_command(self, command: WorkerCommand) -> None:
        for host in self._hosts.values():
            host.send_command(command)
