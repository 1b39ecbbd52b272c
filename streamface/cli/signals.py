"""Converts SIGINT, SIGTERM and SIGHUP into a graceful shutdown."""

import contextlib
import signal
from collections.abc import Iterator
from time import monotonic
from typing import Protocol

REPEAT_INTERVAL_S = 0.5
"""The same signal within this interval is a duplicate: `timeout` signals both the process and
its group, and a launcher may forward a signal that the whole group has received."""


class Stoppable(Protocol):
    def stop(self) -> None: ...


@contextlib.contextmanager
def stop_on_signals(run: Stoppable) -> Iterator[list[int]]:
    """Call `run.stop` on each signal. Yield the list to which received signals are appended."""
    received_signals: list[int] = []
    ignore_until_s: dict[int, float] = {}

    def handle_signal(signal_number: int, _: object) -> None:
        if monotonic() < ignore_until_s.get(signal_number, 0.0):
            return
        ignore_until_s[signal_number] = monotonic() + REPEAT_INTERVAL_S
        received_signals.append(signal_number)
        run.stop()

    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    # `nohup` ignores SIGHUP, and that must be preserved.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in signal_numbers
    }
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
