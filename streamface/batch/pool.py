"""A local process pool in which a worker crash fails only the source that it was analysing.

`ProcessPoolExecutor` and loky fail every pending task when one worker dies. So does pebble when
a worker dies while no task is running, and it never completes a task that exits with status 0.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, cast

from streamface.batch.job import AnalysisJob, JobResult
from streamface.media.sources import Source


def run_locally(
    job: AnalysisJob, sources: list[Source], worker_count: int
) -> Generator[tuple[Source, JobResult]]:
    """Yield one result per source, in completion order. Closing the generator kills the workers."""
    queued_sources = sources[::-1]
    active_workers: dict[Any, tuple[_PoolProcess, Source]] = {}

    def assign_source(worker: _PoolProcess) -> None:
        active_workers[worker.pipe] = worker, queued_sources[-1]
        with suppress(ConnectionError):  # `recv` detects a dead worker.
            worker.pipe.send(queued_sources.pop())

    try:
        for _ in range(min(worker_count, len(queued_sources))):
            assign_source(_PoolProcess(job))
        while active_workers:
            for pipe in wait(list(active_workers)):
                worker, source = active_workers.pop(pipe)
                try:
                    result, is_alive = worker.pipe.recv(), True
                except EOFError, ConnectionError:
                    note = f"Its worker died (exit code {worker.stop()}). Run again to retry it."
                    result, is_alive = JobResult(failed=True, note=note), False
                if queued_sources:
                    assign_source(worker if is_alive else _PoolProcess(job))
                elif is_alive:
                    worker.stop()
                yield source, result
    finally:
        for worker, _ in active_workers.values():
            worker.stop()


class _PoolProcess:
    def __init__(self, job: AnalysisJob) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_serve_jobs, args=(job, child_pipe), daemon=True)
        self._process.start()
        child_pipe.close()

    def stop(self) -> int | None:
        self._process.kill()
        self._process.join()
        self.pipe.close()
        return self._process.exitcode


def _serve_jobs(job: AnalysisJob, pipe: Connection) -> None:
    def exit_with_parent() -> None:
        cast(multiprocessing.Process, multiprocessing.parent_process()).join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with suppress(EOFError):
        while True:
            pipe.send(job(pipe.recv()))
