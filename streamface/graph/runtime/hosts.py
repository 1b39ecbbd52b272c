"""The supervisor's handle on a worker, which runs in a child process or in a thread."""

import contextlib
import logging
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from time import monotonic

from streamface.errors import StreamfaceError
from streamface.graph.planning.job import WorkerJob
from streamface.graph.runtime.control import (
    REPORT_PREFIX,
    WorkerCommand,
    WorkerLostError,
    WorkerReport,
    decode_error,
    decode_line,
    encode_line,
)
from streamface.graph.runtime.shared_state import SharedState
from streamface.graph.runtime.watchdog import Watchdog
from streamface.graph.runtime.worker import FrameObserver, Worker
from streamface.system.resources import ALLOCATOR_ENVIRONMENT, SINGLE_THREAD_ENVIRONMENT

log = logging.getLogger(__name__)

_EXIT_TIMEOUT_S = 5.0
_CLOSE_TIMEOUT_S = 3.0
if sys.platform == "win32":
    _CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP
else:
    _CREATION_FLAGS = 0

type HostCallback = Callable[[WorkerHost, str], None]
"""Reports a host's state, from any thread: "ready", "compiling", "serving" or "exited"."""


class WorkerHost:
    def __init__(self, job: WorkerJob, shared_state: SharedState, callback: HostCallback) -> None:
        self.job = job
        self.watchdog = Watchdog(job.segment.steps, shared_state.get_heartbeat(job.address))
        self.is_ready = self.is_serving = False
        self.kill_deadline_s = math.inf
        self.error: BaseException | None = None
        """The cause of the worker's exit, or None if it completed its job."""
        self._notify_supervisor = callback

    def send_command(self, command: WorkerCommand) -> None:
        raise NotImplementedError

    def kill_worker(self, error: StreamfaceError) -> None:
        raise NotImplementedError


class ThreadHost(WorkerHost):
    def __init__(
        self,
        job: WorkerJob,
        shared_state: SharedState,
        callback: HostCallback,
        observer: FrameObserver | None,
    ) -> None:
        super().__init__(job, shared_state, callback)
        self._worker = Worker(job, shared_state, observer)
        threading.Thread(target=self._run_worker, name="streamface worker", daemon=True).start()

    def send_command(self, command: WorkerCommand) -> None:
        self._worker.handle_command(command)

    def kill_worker(self, error: StreamfaceError) -> None:
        """A thread cannot be killed: abandon it, and close its other stages in a new thread."""
        if self.error is None:
            self.error = error
            self.send_command(WorkerCommand("abort"))
            thread = threading.Thread(target=self._worker.close_stages, args=(False,), daemon=True)
            thread.start()
            thread.join(_CLOSE_TIMEOUT_S)
            self._notify_supervisor(self, "exited")

    def _run_worker(self) -> None:
        try:
            self._worker.run(
                on_ready=lambda: self._notify_supervisor(self, "ready"),
                on_serving=lambda: self._notify_supervisor(self, "serving"),
            )
        except BaseException as error:
            self.error = self.error or error
        self._notify_supervisor(self, "exited")


class ProcessHost(WorkerHost):
    def __init__(self, job: WorkerJob, shared_state: SharedState, callback: HostCallback) -> None:
        super().__init__(job, shared_state, callback)
        self._job_line = encode_line(job)
        # A new interpreter, not `multiprocessing`, which would run the user's script again.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streamface.graph.worker_process", job.segment.worker],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_build_environment(),
            pass_fds=shared_state.memory.descriptors,
            # Only the supervisor may receive Ctrl-C, as it stops the workers in order.
            process_group=0,
            creationflags=_CREATION_FLAGS,
        )
        self._stdin_lock = threading.Lock()
        # Held until `_monitor_process` has written the job, which blocks if it fills the pipe.
        self._stdin_lock.acquire()
        self._has_final_report = False
        threading.Thread(target=self._monitor_process, name="streamface host", daemon=True).start()

    def send_command(self, command: WorkerCommand) -> None:
        with self._stdin_lock:
            self._write_line(encode_line(command))

    def kill_worker(self, error: StreamfaceError) -> None:
        if not self._has_final_report:
            self.error = self.error or error
        self._process.kill()

    def _write_line(self, line: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # `_monitor_process` reports the exit.
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def _monitor_process(self) -> None:
        assert self._process.stdin
        report_thread = threading.Thread(target=self._read_reports, daemon=True)
        report_thread.start()
        self._write_line(self._job_line)
        self._stdin_lock.release()
        exit_status = self._process.wait()
        report_thread.join(timeout=1)  # A process that a plugin started may keep the pipe open.
        with self._stdin_lock, contextlib.suppress(OSError):
            self._process.stdin.close()
        if not self._has_final_report and self.error is None:
            stage_names = ", ".join(step.name for step in self.job.segment.steps)
            cause = f"exited with status {exit_status}"
            if exit_status < 0:
                cause = f"was killed by signal {-exit_status} ({signal.strsignal(-exit_status)})"
            self.error = WorkerLostError(
                f"The worker '{self.job.segment.worker}' ({stage_names}) {cause}."
            )
        self._notify_supervisor(self, "exited")

    def _read_reports(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                plain_output, _, report_line = line.partition(REPORT_PREFIX)
                if plain_output.strip():
                    log.warning("%s", plain_output.decode(errors="replace").rstrip())
                if report_line.endswith(b"\n"):
                    self._handle_report(decode_line(report_line, WorkerReport))

    def _handle_report(self, report: WorkerReport) -> None:
        if report.kind == "log":
            logging.getLogger(report.name).log(report.level, "%s", report.text)
        elif report.kind in ("done", "error"):
            if report.kind == "error":
                self.error = self.error or decode_error(report)
            self._has_final_report = True
            # A thread that a plugin left running would keep the process from exiting.
            self.kill_deadline_s = monotonic() + _EXIT_TIMEOUT_S
        else:
            self._notify_supervisor(self, report.kind)


def _build_environment() -> dict[str, str]:
    # Workers must be able to import the same plugins as the calling process.
    python_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    defaults = SINGLE_THREAD_ENVIRONMENT | ALLOCATOR_ENVIRONMENT
    return defaults | dict(os.environ) | {"PYTHONPATH": python_path}
