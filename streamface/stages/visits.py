from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from streamface.frame import Frame, SourceRecord, SourceStatus
from streamface.graph.stage import Stage

if TYPE_CHECKING:
    from streamface.people.visit_tracker import VisitChange


class VisitsStage(Stage):
    """Emit a `visit` event when a person arrives or has left, and optionally log the visits."""

    needs = {"people"}
    emits = {"visit"}
    shared = True
    on_demand = True
    timeout_s = 660.0  # A write waits for up to 600 s while another process rewrites the log.

    path: Annotated[
        Path | None, Meta(description="The visit log. Without it, nothing is stored.")
    ] = None
    absence_s: Annotated[
        float, Meta(gt=0, description="A visit ends when its person has been absent this long.")
    ] = 30.0
    stranger_delay_s: Annotated[
        float,
        Meta(ge=0, description="With a gallery, how long an unnamed arrival waits for a name."),
    ] = 3.0
    retention_days: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(
            description="Erase unnamed people this long after they were last seen. "
            "Stored in the log; 30 in a new one.",
        ),
    ] = None

    def open(self) -> None:
        from streamface.people.visit_log import VisitLog
        from streamface.people.visit_log_writer import VisitWriter
        from streamface.people.visit_tracker import VisitTracker

        self._names: dict[int, str] = {}
        self._log = VisitLog(self.path, create=True) if self.path else None
        self._writer = VisitWriter(self._log) if self._log else None
        if self._log:
            if self.retention_days is not None:
                self._log.set_retention_days(self.retention_days)
            self._log.expire_people()
        delay_s = self.stranger_delay_s if "names" in self.context.provided else 0.0
        find_name = self._log.find_name if self._log else self._names.get
        self._trackers: defaultdict[str, VisitTracker] = defaultdict(
            lambda: VisitTracker(self.absence_s, delay_s, find_name, self._log is not None)
        )

    def process(self, frame: Frame) -> None:
        for face in frame.faces:
            if face.person is not None and face.name is not None:
                self._names[face.person] = face.name
        self._emit_changes(frame, self._trackers[frame.source].update_visits(frame))
        if self._writer:
            self._writer.write_if_due()

    def stream_changed(self, status: SourceStatus) -> None:
        if status.source not in self._trackers:
            return
        if status.is_final:
            self._emit_changes(status, self._trackers.pop(status.source).end_all_visits())
        elif status.state == "offline":
            self._emit_changes(status, self._trackers[status.source].suspend_visits())

    def close(self) -> None:
        if self._log:
            with self._log:
                for source, tracker in self._trackers.items():
                    self._store_changes(source, tracker.end_all_visits())

    def _emit_changes(self, record: SourceRecord, changes: list[VisitChange]) -> None:
        self._store_changes(
            record.source, changes
        )  # First, so that a kill loses no announced visit.
        for state, visit in changes:
            track_id = visit.track if state == "start" else None
            record.emit("visit", state=state, person=visit.person, name=visit.name, track=track_id)

    def _store_changes(self, source: str, changes: list[VisitChange]) -> None:
        if self._writer is None:
            return
        for state, visit in changes:
            if state == "start":
                self._writer.start_visit(visit, source)
            else:
                self._writer.end_visit(visit)
