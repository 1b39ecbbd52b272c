"""Keeps a run's open visits up to date in the visit log."""

import time
from dataclasses import dataclass

from streamface.people.snapshots import VisitSnapshot
from streamface.people.visit_log import WRITE_INTERVAL_S, VisitLog, VisitUpdate
from streamface.people.visit_tracker import Visit
from streamface.recognition.gallery import serialize_view


@dataclass
class _StoredVisit:
    id: int
    end_wall: float
    snapshot: VisitSnapshot | None


class VisitWriter:
    """Commits each start and end at once, and the progress of open visits at intervals."""

    def __init__(self, visit_log: VisitLog) -> None:
        self._log = visit_log
        self._open_visits: dict[Visit, _StoredVisit] = {}
        self._write_time_s = time.monotonic()

    def start_visit(self, visit: Visit, source: str) -> None:
        update = _create_update(visit, stored_snapshot=None)
        visit_id = self._log.add_visit(
            visit.person, source, visit.start_wall, visit.start_t, update
        )
        if visit_id is not None:
            self._open_visits[visit] = _StoredVisit(visit_id, visit.end_wall, visit.snapshot)

    def end_visit(self, visit: Visit) -> None:
        if stored_visit := self._open_visits.pop(visit, None):
            self._write_changes({visit: stored_visit})

    def write_if_due(self) -> None:
        """Also expires people. Skipped while another process writes, as for `visits forget`."""
        if time.monotonic() - self._write_time_s < WRITE_INTERVAL_S or self._log.is_locked():
            return
        self._write_changes(self._open_visits)
        self._log.expire_people()
        self._write_time_s = time.monotonic()

    def _write_changes(self, stored_visits: dict[Visit, _StoredVisit]) -> None:
        updates = []
        for visit, stored_visit in stored_visits.items():
            if (
                visit.end_wall != stored_visit.end_wall
                or visit.snapshot is not stored_visit.snapshot
            ):
                updates.append((stored_visit.id, _create_update(visit, stored_visit.snapshot)))
                stored_visit.end_wall, stored_visit.snapshot = visit.end_wall, visit.snapshot
        if updates:
            self._log.update_visits(updates)


def _create_update(visit: Visit, stored_snapshot: VisitSnapshot | None) -> VisitUpdate:
    if visit.snapshot is None or visit.snapshot is stored_snapshot:
        return VisitUpdate(visit.end_wall, visit.end_t, None)
    score, view = visit.snapshot
    return VisitUpdate(visit.end_wall, visit.end_t, (score, serialize_view(view, lossless=False)))
