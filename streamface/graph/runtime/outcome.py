"""The state and counters of a run's sources, updated from the records of the tail segment."""

import logging
from dataclasses import dataclass, field
from time import monotonic

from streamface.frame import FINAL_STATES, Frame, SourceRecord, SourceStatus, StreamState
from streamface.graph.runtime.source_reader import INTERRUPTED

log = logging.getLogger(__name__)

_OVERLOAD_CHECK_INTERVAL_S = 5.0
_OVERLOAD_DROPPED_FRACTION = 0.05
_OVERLOAD_WARNING_INTERVAL_S = 60.0


@dataclass
class SourceOutcome:
    state: StreamState | None = None
    """The state in the source's last status message, or None if it never started."""
    reason: str | None = None
    frame_count: int = 0
    face_frame_count: int = 0
    dropped_count: int = 0
    track_count: int = 0
    names: set[str] = field(default_factory=set)

    @property
    def complete(self) -> bool:
        return self.state == "ended" and self.reason != INTERRUPTED

    @property
    def incomplete(self) -> bool:
        """Whether the source was read to its end, but lacks frames. `reason` says which."""
        return self.complete and self.reason is not None


class RunOutcome:
    def __init__(self, sources: list[str]) -> None:
        self.sources = {name: SourceOutcome() for name in sources}
        self._previous_counts = dict.fromkeys(sources, (0, 0))
        self._next_check_s = monotonic() + _OVERLOAD_CHECK_INTERVAL_S
        self._next_warning_s = 0.0

    @property
    def finished_sources(self) -> set[str]:
        return {name for name, source in self.sources.items() if source.state in FINAL_STATES}

    @property
    def failed_sources(self) -> dict[str, str]:
        """The reason of each source that failed."""
        return {
            name: source.reason or ""
            for name, source in self.sources.items()
            if source.state == "failed"
        }

    def record_frames(self, records: list[SourceRecord]) -> None:
        for record in records:
            source = self.sources[record.source]
            source.dropped_count = record.dropped
            source.track_count += len(record.ended_tracks)
            if isinstance(record, SourceStatus):
                source.state, source.reason = record.state, record.reason
                continue
            source.frame_count += 1
            source.face_frame_count += bool(record.faces)
            for face in record.faces:
                if face.name is not None:
                    source.names.add(face.name)
        if records[-1].live and isinstance(records[-1], Frame) and monotonic() > self._next_check_s:
            self._check_overload()

    def _check_overload(self) -> None:
        self._next_check_s = monotonic() + _OVERLOAD_CHECK_INTERVAL_S
        drop_rates = []
        for name, source in self.sources.items():
            previous_frame_count, previous_dropped_count = self._previous_counts[name]
            self._previous_counts[name] = (source.frame_count, source.dropped_count)
            dropped_count = source.dropped_count - previous_dropped_count
            total_count = source.frame_count - previous_frame_count + dropped_count
            if dropped_count > _OVERLOAD_DROPPED_FRACTION * total_count:
                drop_rates.append(f"{name} {dropped_count / total_count:.0%}")
        if drop_rates and monotonic() > self._next_warning_s:
            self._next_warning_s = monotonic() + _OVERLOAD_WARNING_INTERVAL_S
            log.warning(
                "The pipeline cannot keep up, and drops frames to limit latency: %s. "
                "`stats` events show each stage's time.",
                ", ".join(drop_rates),
            )
