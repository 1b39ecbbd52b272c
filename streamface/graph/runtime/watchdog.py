"""Detects a stage that hangs, and distinguishes that from Numba's compilation."""

import logging
import math
import sys
from collections.abc import Callable
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamface.graph.planning.plan import Step

log = logging.getLogger(__name__)

type Heartbeat = Any
"""Three floats that a worker writes and its watchdog reads.

0. The index of the running step, or `IDLE`.
1. The call id: a count of records, or `OPENING`, `CLOSING` or `FIRST_FRAME`.
2. A count of ticks, which only a worker process increments.
"""
IDLE = -1.0
OPENING, CLOSING, FIRST_FRAME = -1.0, -2.0, -3.0
CHECK_INTERVAL_S = 0.25
_WARNING_DELAY_S = 10.0
_FREEZE_TIMEOUT_S = 30.0
_SHUTDOWN_TIMEOUT_S = 5.0
# `open` may download a model, and `close` may finalize a long video.
_OPEN_CLOSE_TIMEOUT_FACTOR = 10
_CALL_DESCRIPTIONS = {OPENING: "starting", CLOSING: "finishing", FIRST_FRAME: "on its first frame"}


class Watchdog:
    """Monitors one worker. It counts checks, not clock time, so Ctrl-Z or suspend is no hang."""

    def __init__(self, steps: list[Step], heartbeat: Heartbeat) -> None:
        self._steps = steps
        self._heartbeat = heartbeat
        self._last_progress = (IDLE, 0.0, 0.0)
        self._stalled_s = 0.0
        heartbeat[0], heartbeat[2] = IDLE, 0.0

    def reset_timer(self) -> None:
        self._stalled_s = 0.0

    def detect_hang(self, is_stopping: bool = False) -> str | None:
        """Call this every `CHECK_INTERVAL_S`. Returns an error message if the worker hangs."""
        step_index, call_id, tick_count = self._heartbeat
        is_idle = step_index == IDLE
        progress = (step_index, call_id, tick_count if is_idle else 0.0)
        if progress != self._last_progress or (is_idle and not tick_count):
            self._last_progress, self._stalled_s = progress, 0.0
            return None
        self._stalled_s += CHECK_INTERVAL_S
        if not is_idle:
            return self._check_step(self._steps[int(step_index)], call_id, is_stopping)
        if self._stalled_s < (_SHUTDOWN_TIMEOUT_S if is_stopping else _FREEZE_TIMEOUT_S):
            return None
        stage_names = ", ".join(step.name for step in self._steps)
        return f"The worker of {stage_names} has been frozen for {self._stalled_s:g} s."

    def _check_step(self, step: Step, call_id: float, is_stopping: bool) -> str | None:
        timeout_s = step.timeout_s
        if call_id in (OPENING, CLOSING):
            timeout_s *= _OPEN_CLOSE_TIMEOUT_FACTOR
        activity = f"{self._stalled_s:g} s {_CALL_DESCRIPTIONS.get(call_id, 'on one frame')}"
        if self._stalled_s >= timeout_s:
            return (
                f"The stage '{step.name}' hangs: it has spent {activity}. "
                f"If it needs that long, increase {step.name}.timeout_s."
            )
        # A stop does not shorten the timeouts of `open`, `close` and the first frame, on which
        # stages load code and models. A second stop request aborts those.
        if is_stopping and call_id >= 0 and self._stalled_s >= _SHUTDOWN_TIMEOUT_S:
            return (
                f"The stage '{step.name}' hangs: it has spent {activity}, "
                f"and a run that is stopping allows {_SHUTDOWN_TIMEOUT_S:g} s."
            )
        if self._stalled_s == _WARNING_DELAY_S and timeout_s != math.inf:
            hint = " A second Ctrl-C aborts the run." if is_stopping else ""
            log.warning("The stage '%s' has spent %s.%s", step.name, activity, hint)
        return None


def is_compiling() -> bool:
    """Whether Numba compiled in this process in the last second. It never imports Numba."""
    event_module = sys.modules.get("numba.core.event")
    if not hasattr(event_module, "install_listener"):  # Not imported, or only partly.
        return False
    get_last_pass_s = _register_compiler_listener(event_module)
    return monotonic() - get_last_pass_s() < 1.0


@cache
def _register_compiler_listener(event_module: Any) -> Callable[[], float]:
    """Returns a function that reports the `monotonic` time of Numba's last compiler pass."""

    class CompilerPassListener(event_module.Listener):
        last_pass_s = -math.inf

        def on_start(self, event: object) -> None:
            self.last_pass_s = monotonic()

        on_end = on_start

    listener = CompilerPassListener()
    event_module.register("numba:run_pass", listener)
    return lambda: listener.last_pass_s
