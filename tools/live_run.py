"""Starts `streamface run` on live sources, with a subscriber, for the measurement tools."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

import streamface


@contextmanager
def start_live_run(*arguments: str, types: list[str]) -> Iterator[tuple[psutil.Process, Any]]:
    """Yield the run's process and its subscription. If it fails, raise with its standard error."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as stderr_file:
        endpoint = f"ipc://{directory}/events"
        command = [sys.executable, "-m", "streamface", "run", *arguments, "--publish", endpoint]
        with (
            streamface.subscribe(endpoint, types=types) as events,
            subprocess.Popen(command, stderr=stderr_file) as process,
        ):
            is_stopping = threading.Event()

            def interrupt_on_early_exit() -> None:
                process.wait()
                if not is_stopping.is_set():  # The subscription would otherwise block indefinitely.
                    os.kill(os.getpid(), signal.SIGINT)

            threading.Thread(target=interrupt_on_early_exit, daemon=True).start()
            try:
                yield psutil.Process(process.pid), events
            except KeyboardInterrupt:
                if process.returncode is None:
                    raise
            finally:
                is_stopping.set()
                process.terminate()
        if process.returncode:
            stderr_file.seek(0)
            raise RuntimeError(
                f"The run exited with status {process.returncode}:\n{stderr_file.read()}"
            )
