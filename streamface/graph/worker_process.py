"""The entry point of a worker process: `python -m streamface.graph.worker_process NAME`."""

import contextlib
import gc
import logging
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from streamface.errors import StreamfaceError
from streamface.graph.planning.job import WorkerJob
from streamface.graph.planning.pipeline import has_stdout_sink
from streamface.graph.planning.registry import BUILTIN_STAGES
from streamface.graph.runtime.control import (
    REPORT_PREFIX,
    WorkerCommand,
    WorkerLostError,
    WorkerReport,
    decode_line,
    encode_error,
    encode_line,
)
from streamface.graph.runtime.shared_state import SharedState
from streamface.graph.runtime.watchdog import CHECK_INTERVAL_S, is_compiling
from streamface.graph.runtime.worker import Worker
from streamface.graph.stage import CLEANUP_FILE_NAME

_ORPHAN_TIMEOUT_S = 3.0
_SIGTERM_DELAY_S = 0.3


def main() -> None:
    gc.disable()  # Until the stages are open: imports create many objects, and little garbage.
    # Not `sys.stdin`: a thread that waits on that one blocks the interpreter's exit.
    command_stream = open(os.dup(0), "rb")  # noqa: SIM115
    # On Windows, a DLL that inspects standard input as it loads would block on the pending read.
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    job_line = command_stream.readline()
    if not job_line:
        return
    job = decode_line(job_line, WorkerJob)
    if has_stdout_sink(step.options for step in job.plan.steps):
        sys.stdout = sys.stderr
    logging.basicConfig(handlers=[_ReportHandler()], format="%(message)s")
    logging.getLogger("streamface").setLevel(logging.DEBUG)
    logging.captureWarnings(True)
    try:
        _WorkerProcess(job, command_stream).run()
    except StreamfaceError as error:
        _send_report(encode_error(error))
    else:
        _send_report(WorkerReport("done"))
    if all(step.use in BUILTIN_STAGES for step in job.segment.steps):
        # Built-in stages have closed their files, and unloading Numba would delay the exit.
        os._exit(0)
    gc.freeze()


class _WorkerProcess:
    def __init__(self, job: WorkerJob, command_stream: BinaryIO) -> None:
        self._job = job
        self._command_stream = command_stream
        shared_state = SharedState(job.plan, job.memory_handle)
        self._heartbeat = shared_state.get_heartbeat(job.address)
        if job.segment.worker_config.address:
            from streamface.graph.remote.client import RemoteChain

            self._worker = Worker(job, shared_state, create_chain=RemoteChain)
        else:
            self._worker = Worker(job, shared_state)
        self._is_terminated = self._is_orphaned = False

    def run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: _start_thread(self._handle_sigterm))
        _start_thread(self._read_commands)
        _start_thread(self._increment_heartbeat)
        try:
            self._worker.run(
                self._report_ready, on_serving=lambda: _send_report(WorkerReport("serving"))
            )
        finally:
            if self._is_orphaned:
                self._remove_run_files()
        if self._is_terminated:
            raise WorkerLostError(
                f"The worker '{self._job.segment.worker}' was stopped by SIGTERM."
            )

    def _report_ready(self) -> None:
        gc.freeze()  # Modules and models are never freed, so collections can skip them.
        gc.enable()
        _send_report(WorkerReport("ready"))

    def _read_commands(self) -> None:
        for line in self._command_stream:
            self._worker.handle_command(decode_line(line, WorkerCommand))
        self._is_orphaned = True
        self._worker.handle_command(WorkerCommand("abort"))
        self._remove_run_files()
        time.sleep(_ORPHAN_TIMEOUT_S)
        os._exit(1)

    def _handle_sigterm(self) -> None:
        # A service manager signals all processes at once. The supervisor then sends `stop`.
        if not self._worker.stop_event.wait(_SIGTERM_DELAY_S):
            self._is_terminated = True
            self._worker.handle_command(WorkerCommand("abort"))

    def _increment_heartbeat(self) -> None:
        while True:
            time.sleep(CHECK_INTERVAL_S)
            self._heartbeat[2] += 1
            if is_compiling():
                _send_report(WorkerReport("compiling"))

    def _remove_run_files(self) -> None:
        cleanup_file = Path(self._job.run_directory, CLEANUP_FILE_NAME)
        with contextlib.suppress(OSError):  # Other orphaned workers remove the same files.
            for path in cleanup_file.read_bytes().split(b"\0")[:-1]:
                Path(os.fsdecode(path)).unlink(missing_ok=True)
        shutil.rmtree(self._job.run_directory, ignore_errors=True)


class _ReportHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send_report(WorkerReport("log", self.format(record), record.name, record.levelno))


def _start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, daemon=True).start()


def _send_report(report: WorkerReport) -> None:
    with contextlib.suppress(OSError):  # `_read_commands` handles the supervisor's death.
        os.write(2, REPORT_PREFIX + encode_line(report))


if __name__ == "__main__":
    main()
