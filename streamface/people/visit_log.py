"""The visit log: an SQLite file of people, their visits and one snapshot of each visit."""

import math
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from streamface.errors import StreamfaceError
from streamface.recognition import erasure
from streamface.recognition.private_database import FileFormat, PrivateDatabase

if TYPE_CHECKING:
    from streamface.recognition.gallery import SerializedView

DEFAULT_RETENTION_DAYS = 30.0
WRITE_INTERVAL_S = 5.0
"""How long a run buffers updates of existing people and visits."""
_DAY_S = 86_400
_UNLISTED_RETENTION_S = 600
_MIN_RELATIVE_SNAPSHOT_SCORE = 0.5
# AUTOINCREMENT keeps an erased id from being reused. Snapshots have their own table, so that
# listing visits does not read them. `people_revision` counts additions, namings and erasures.
_SCHEMA = (
    "CREATE TABLE state (retention_days REAL NOT NULL, people_revision INTEGER NOT NULL,"
    " expiry_vacuum_due REAL)",
    "CREATE TABLE people (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, last_seen REAL NOT NULL,"
    " has_visits INTEGER NOT NULL, matcher_revision TEXT NOT NULL, weight REAL NOT NULL,"
    " quality REAL NOT NULL, embedding BLOB NOT NULL)",
    "CREATE INDEX unnamed_people ON people (has_visits, last_seen) WHERE name IS NULL",
    "CREATE TABLE visits (id INTEGER PRIMARY KEY AUTOINCREMENT,"
    " person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE, source TEXT NOT NULL,"
    " start_wall REAL NOT NULL, end_wall REAL NOT NULL, start_t REAL NOT NULL,"
    " end_t REAL NOT NULL)",
    "CREATE INDEX visits_by_person ON visits (person)",
    "CREATE TABLE snapshots (visit INTEGER PRIMARY KEY REFERENCES visits ON DELETE CASCADE,"
    " score REAL NOT NULL, shape BLOB NOT NULL, visible BLOB NOT NULL, jpeg BLOB NOT NULL)",
)
# A person without visits, such as a stranger who was then identified as a resident, is in no
# listing and so could not be forgotten on request.
_SELECT_EXPIRED_IDS = (
    "SELECT id FROM people WHERE name IS NULL AND has_visits = 1"
    f" AND last_seen < :now - (SELECT retention_days FROM state) * {_DAY_S}"
    " UNION ALL SELECT id FROM people WHERE name IS NULL AND has_visits = 0"
    f" AND last_seen < :now - {_UNLISTED_RETENTION_S}"
)


class VisitRow(NamedTuple):
    id: int
    person: int
    name: str | None
    source: str
    start_wall: float
    end_wall: float
    """The Unix time at which the person was last seen."""
    start_t: float
    end_t: float


class VisitUpdate(NamedTuple):
    end_wall: float
    end_t: float
    snapshot: tuple[float, SerializedView] | None
    """The score and the view of a snapshot that replaces the stored one."""


class VisitLog(PrivateDatabase):
    """An open visit log. Several processes may use one file."""

    file_format = FileFormat(
        description="visit log",
        application_id=int.from_bytes(b"SFvl"),
        version=1,
        schema=_SCHEMA,
        creating_command="`streamface run --visits FILE`",
        erasing_commands="`streamface visits`",
        busy_timeout_s=600,  # VACUUM of a large log on a slow disk must not stop a run.
    )

    def __init__(self, path: str | Path, create: bool = False) -> None:
        initial_rows = {"state": (DEFAULT_RETENTION_DAYS, 0, None)} if create else None
        super().__init__(path, initial_rows, retry_erasure=True)

    def is_locked(self) -> bool:
        """Whether a write would have to wait for another connection."""
        with self._translate_errors(), self._connection:
            return not erasure.try_begin_write(self._connection)

    def add_visit(
        self, person_id: int, source: str, start_wall: float, start_t: float, update: VisitUpdate
    ) -> int | None:
        """Return the new visit's id, or None if the person was erased."""
        with self._begin_write_transaction():
            rows = self._connection.execute(
                "INSERT INTO visits SELECT NULL, id, ?2, ?3, ?3, ?4, ?4 FROM people WHERE id = ?1"
                " RETURNING id",
                (person_id, _replace_surrogates(source), start_wall, start_t),
            ).fetchall()
            if not rows:
                return None
            self._write_update(rows[0][0], update)
        return rows[0][0]

    def update_visits(self, updates: Iterable[tuple[int, VisitUpdate]]) -> None:
        """Apply updates by visit id. Erased visits are skipped."""
        with self._begin_write_transaction():
            for visit_id, update in updates:
                self._write_update(visit_id, update)

    def list_visits(
        self, person: str | None = None, start_wall: float = -math.inf, end_wall: float = math.inf
    ) -> list[VisitRow]:
        """The visits that overlap the interval, oldest first. `person` is an id or a name."""
        query = (
            "SELECT visits.id, person, name, source, start_wall, end_wall, start_t, end_t"
            " FROM visits JOIN people ON people.id = person WHERE end_wall >= ?2"
            " AND start_wall < ?3 AND (?1 IS NULL OR ?1 IN (name, CAST(person AS TEXT)))"
            " ORDER BY start_wall, visits.id"
        )
        with self._translate_errors():
            rows = self._connection.execute(query, (person, start_wall, end_wall))
            return list(map(VisitRow._make, rows))

    def read_snapshot_jpeg(self, visit_id: int) -> bytes:
        """Empty if the visit has no snapshot."""
        query = "SELECT jpeg FROM snapshots WHERE visit = ?"
        with self._translate_errors():
            rows = self._connection.execute(query, (visit_id,)).fetchall()
        return rows[0][0] if rows else b""

    def read_best_snapshots(self, person_id: int, max_count: int) -> list[SerializedView]:
        """A person's best snapshots, without those that are much worse than the first."""
        query = (
            "SELECT score, shape, visible, jpeg FROM snapshots JOIN visits ON visits.id = visit"
            " WHERE person = ? ORDER BY score DESC LIMIT ?"
        )
        with self._translate_errors():
            rows = self._connection.execute(query, (person_id, max_count)).fetchall()
        return [row[1:] for row in rows if row[0] >= _MIN_RELATIVE_SNAPSHOT_SCORE * rows[0][0]]

    def find_name(self, person_id: int) -> str | None:
        """None if the person is unnamed or not in the log."""
        with self._translate_errors():
            query = "SELECT name FROM people WHERE id = ?"
            rows = self._connection.execute(query, (person_id,)).fetchall()
        return rows[0][0] if rows else None

    def require_person(self, person_id: int) -> None:
        with self._translate_errors():
            query = "SELECT 1 FROM people WHERE id = ?"
            if not self._connection.execute(query, (person_id,)).fetchall():
                raise StreamfaceError(
                    f"there is no person {person_id} in {self.path}: see the column `person` of "
                    "`streamface visits list`"
                )

    def name_person(self, person_id: int, name: str) -> int:
        """Return the person's id. If another id has `name`, the visits move to that id."""
        execute = self._connection.execute
        with self._begin_write_transaction():
            self.require_person(person_id)
            query = "SELECT coalesce(min(id), ?) FROM people WHERE name = ?"
            (named_id,) = execute(query, (person_id, name)).fetchone()
            execute("UPDATE people SET name = ? WHERE id = ?", (name, named_id))
            if named_id != person_id:
                execute("UPDATE visits SET person = ? WHERE person = ?", (named_id, person_id))
                execute("DELETE FROM people WHERE id = ?", (person_id,))
            self._increment_people_revision()
        return named_id

    def forget_people(self, *person_ids: int) -> None:
        """Erase people with their visits and snapshots, in one transaction."""
        with self._begin_write_transaction():
            for person_id in set(person_ids):
                self.require_person(person_id)
                self._connection.execute("DELETE FROM people WHERE id = ?", (person_id,))
            self._increment_people_revision()
            erasure.schedule_vacuum(self._connection)

    def set_retention_days(self, retention_days: float) -> None:
        with self._begin_write_transaction():
            self._connection.execute("UPDATE state SET retention_days = ?", (retention_days,))

    def expire_people(self) -> None:
        """Delete the unnamed people who were last seen before the retention period.

        Their rows are overwritten now. VACUUM rewrites the whole file, so it runs at most daily.
        """
        execute, parameters = self._connection.execute, {"now": time.time()}
        query = (
            f"SELECT 1 FROM state WHERE expiry_vacuum_due <= :now OR EXISTS ({_SELECT_EXPIRED_IDS})"
        )
        with self._translate_errors():
            if not execute(query, parameters).fetchall() or not os.access(self.path, os.W_OK):
                return
        with self._begin_write_transaction():
            query = f"DELETE FROM people WHERE id IN ({_SELECT_EXPIRED_IDS})"
            if execute(query, parameters).rowcount:
                self._increment_people_revision()
                query = "UPDATE state SET expiry_vacuum_due = coalesce(expiry_vacuum_due, ?)"
                execute(query, (parameters["now"] + _DAY_S,))
            query = "UPDATE state SET expiry_vacuum_due = NULL WHERE expiry_vacuum_due <= :now"
            if execute(query, parameters).rowcount:
                erasure.schedule_vacuum(self._connection)

    def _increment_people_revision(self) -> None:
        self._connection.execute("UPDATE state SET people_revision = people_revision + 1")

    def _write_update(self, visit_id: int, update: VisitUpdate) -> None:
        execute = self._connection.execute
        rows = execute(
            "UPDATE visits SET end_wall = ?, end_t = ? WHERE id = ? RETURNING person",
            (update.end_wall, update.end_t, visit_id),
        ).fetchall()
        if not rows:
            return
        query = "UPDATE people SET has_visits = 1, last_seen = max(last_seen, ?) WHERE id = ?"
        execute(query, (update.end_wall, rows[0][0]))
        if update.snapshot:
            score, view = update.snapshot
            execute("REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?)", (visit_id, score, *view))


def _replace_surrogates(text: str) -> str:
    """A source that is named after a file can contain that name's undecodable bytes."""
    return text.encode(errors="replace").decode()
