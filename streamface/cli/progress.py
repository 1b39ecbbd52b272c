"""Reports a run's progress, the status changes of its sources, and its summary."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from time import monotonic
from typing import Any

from streamface.frame import SourceRecord, SourceStatus
from streamface.graph.planning.plan import Plan
from streamface.graph.runtime.outcome import RunOutcome, SourceOutcome
from streamface.graph.runtime.source_reader import INTERRUPTED
from streamface.media.frame_count import estimate_frame_count
from streamface.media.sources import Source

log = logging.getLogger(__name__)

_REDRAW_INTERVAL_S = 0.2
_LOG_INTERVAL_S = 10.0
_MAX_SUMMARY_LINES = 20
_MAX_SUMMARY_NAMES = 10


class ProgressReporter:
    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources
        self._frame_count = 0
        self._first_frame_time_s: float | None = None
        self._last_frame_time_s = 0.0
        self._finish_event = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_summarized = False

    def update(self, records: list[SourceRecord]) -> None:
        for record in records:
            if isinstance(record, SourceStatus):
                self._log_status(record)
            else:
                self._frame_count += 1
                self._last_frame_time_s = monotonic()
        if self._frame_count and self._first_frame_time_s is None:
            self._first_frame_time_s = self._last_frame_time_s

    @contextlib.contextmanager
    def show_progress(self, plan: Plan) -> Iterator[None]:
        # A thread keeps rendering and frame counting from delaying events.
        self._thread = threading.Thread(
            target=self._display_progress, args=[plan.steps[0].options], daemon=True
        )
        self._thread.start()
        try:
            yield
        finally:
            self._close_progress_bar()

    def announce_serving(self, outcome: RunOutcome) -> None:
        """Callback for `Run.execute`, when analysis has ended but the live page is still served."""
        self._close_progress_bar()
        self.log_summary(outcome)
        log.info("The outputs are complete. The live page is served until you press Ctrl-C.")

    def log_summary(self, outcome: RunOutcome) -> None:
        """Log the summary, unless it was already logged."""
        if self._is_summarized:
            return
        self._is_summarized = True
        started_sources = {
            name: source for name, source in outcome.sources.items() if source.frame_count
        }
        if len(started_sources) <= _MAX_SUMMARY_LINES:
            for name, source in started_sources.items():
                log.info("%s: %s", name, _format_source_summary(source))
        if not started_sources:
            if not outcome.failed_sources:
                log.info("No frame was analysed.")
            return
        total = _format_count(self._frame_count, "frame")
        if len(outcome.sources) > 1:
            total += f" of {_format_count(len(started_sources), 'source')}"
        duration_s = self._last_frame_time_s - (self._first_frame_time_s or 0)
        speed = (
            f" in {duration_s:.1f} s ({self._frame_count / duration_s:,.0f} fps)"
            if duration_s > 0.1
            else ""
        )
        failures = (
            f"; {_format_count(len(outcome.failed_sources), 'source')} failed"
            if outcome.failed_sources
            else ""
        )
        log.info("Analysed %s%s%s.", total, speed, failures)

    def _close_progress_bar(self) -> None:
        self._finish_event.set()
        if self._thread:
            self._thread.join(timeout=1)

    def _log_status(self, status: SourceStatus) -> None:
        prefix = f"{status.source}: " if status.live or len(self._sources) > 1 else ""
        if status.state == "failed":
            log.error("Error: %s%s", prefix, status.reason)
        elif status.state == "offline":
            log.warning("%s is offline: %s", status.source, status.reason)
        elif status.state == "online" and status.live:
            log.info("%s is online.", status.source)
        elif status.reason not in (None, INTERRUPTED):
            log.warning("%s%s", prefix, status.reason)

    def _display_progress(self, capture_options: dict[str, Any]) -> None:
        is_live = any(source.live for source in self._sources)
        if not sys.stderr.isatty():
            # Log periodically, except for live sources, which may run indefinitely.
            while not is_live and not self._finish_event.wait(_LOG_INTERVAL_S):
                log.info("%s so far...", _format_count(self._frame_count, "frame"))
            return
        while not self._frame_count:
            if self._finish_event.wait(_REDRAW_INTERVAL_S):
                return
        from tqdm import tqdm

        tqdm.set_lock(threading.RLock())  # The default lock starts a helper process on macOS.
        with tqdm(
            unit=" frames", leave=False, initial=self._frame_count, dynamic_ncols=True
        ) as progress_bar:
            total_frame_count: int | None = None if is_live else 0
            for source in self._sources:
                if total_frame_count is None or self._finish_event.is_set():
                    break
                source_frame_count = estimate_frame_count(
                    source, *_get_time_range_s(capture_options)
                )
                total_frame_count = (
                    None if source_frame_count is None else total_frame_count + source_frame_count
                )
                progress_bar.update(self._frame_count - progress_bar.n)
            while not self._finish_event.wait(_REDRAW_INTERVAL_S):
                progress_bar.total = total_frame_count and max(total_frame_count, self._frame_count)
                progress_bar.update(self._frame_count - progress_bar.n)


def _get_time_range_s(capture_options: dict[str, Any]) -> tuple[float, float | None]:
    end_s = capture_options.get("end_s")
    return float(capture_options.get("start_s", 0)), float(end_s) if end_s else None


def _format_source_summary(source: SourceOutcome) -> str:
    parts = [_format_count(source.frame_count, "frame"), f"{source.face_frame_count:,} with a face"]
    if source.track_count:
        parts.append(_format_count(source.track_count, "track"))
    if source.dropped_count:
        parts.append(f"{source.dropped_count:,} dropped")
    if source.reason == INTERRUPTED:
        parts.append("stopped")
    names = sorted(source.names)
    if len(names) > _MAX_SUMMARY_NAMES:
        names[_MAX_SUMMARY_NAMES:] = [f"{len(names) - _MAX_SUMMARY_NAMES} more"]
    return ", ".join(parts) + (f"; recognised {', '.join(names)}" if names else "")


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
