"""The `PersonStore` in a visit log, with which person ids last across runs."""

import time
from pathlib import Path

import numpy as np

from streamface.people.person import Person
from streamface.people.visit_log import WRITE_INTERVAL_S, VisitLog
from streamface.recognition.gallery import deserialize_view
from streamface.recognition.matcher import normalize_vector
from streamface.recognition.sface import SFaceMatcher

_MAX_REEMBEDDED_VIEWS = 3


class VisitLogPersonStore(VisitLog):
    """Creates the log if it is missing. New people are committed at once, and updates buffered."""

    def __init__(self, path: Path) -> None:
        self._matcher = SFaceMatcher()
        self._pending_updates: dict[int, Person] = {}
        self._stored_names: dict[int, str | None] = {}
        """The names as last read or written here. An update must not undo `visits name`."""
        self._people_revision = -1
        self._write_time_s = time.monotonic()
        super().__init__(path, create=True)

    def load_people(self, max_count: int) -> list[Person]:
        self._write_pending_updates()
        with self._begin_transaction("DEFERRED"):
            self._people_revision = self._read_people_revision()
            rows = self._connection.execute(
                "SELECT id, name, embedding, weight, quality, matcher_revision FROM people"
                " ORDER BY last_seen DESC, id DESC LIMIT ?",
                (max_count,),
            ).fetchall()
        self._stored_names = {row[0]: row[1] for row in rows if row[1] is not None}
        people = []
        for person_id, name, embedding_bytes, weight, quality, revision in reversed(rows):
            embedding = np.frombuffer(embedding_bytes, "<f4").copy()
            person = Person(person_id, name, embedding, weight, quality)
            if revision == self._matcher.id.revision or self._recompute_embedding(person):
                people.append(person)
        return people

    def add_person(self, person: Person) -> int:
        with self._begin_write_transaction():
            person_id = self._connection.execute(
                "INSERT INTO people VALUES (NULL, ?, ?, 0, ?, ?, ?, ?)",
                (person.name, time.time(), *self._serialize_embedding(person)),
            ).lastrowid
            self._record_own_change()
        assert person_id is not None
        if person.name is not None:
            self._stored_names[person_id] = person.name
        return person_id

    def update_person(self, person: Person) -> None:
        self._pending_updates[person.id] = person
        if person.name != self._stored_names.get(person.id):
            with self._begin_write_transaction():
                query = "UPDATE people SET name = ? WHERE id = ?"
                self._connection.execute(query, (person.name, person.id))
                self._record_own_change()
            self._stored_names[person.id] = person.name

    def poll_changes(self) -> bool:
        """Never waits for another process: its changes are reported by a later call."""
        if self.is_locked():
            return False
        if time.monotonic() - self._write_time_s >= WRITE_INTERVAL_S:
            self._write_pending_updates()
        with self._translate_errors():
            return self._read_people_revision() != self._people_revision

    def close(self) -> None:
        try:
            self._write_pending_updates()
        finally:
            super().close()

    def _read_people_revision(self) -> int:
        return self._connection.execute("SELECT people_revision FROM state").fetchone()[0]

    def _record_own_change(self) -> None:
        """Both counters advance, so only the changes of others make them differ."""
        self._increment_people_revision()
        self._people_revision += 1

    def _serialize_embedding(self, person: Person) -> tuple[str, float, float, bytes]:
        embedding_bytes = person.embedding.astype("<f4").tobytes()
        revision = self._matcher.id.revision
        return revision, float(person.weight), float(person.quality), embedding_bytes

    def _write_pending_updates(self) -> None:
        self._write_time_s = time.monotonic()
        people, self._pending_updates = self._pending_updates.values(), {}
        if not people:
            return
        with self._begin_write_transaction():
            self._connection.executemany(
                "UPDATE people SET matcher_revision = ?, weight = ?, quality = ?, embedding = ?"
                " WHERE id = ?",
                [(*self._serialize_embedding(person), person.id) for person in people],
            )

    def _recompute_embedding(self, person: Person) -> bool:
        """Replace another release's embedding. False if the person has no snapshot."""
        snapshots = self.read_best_snapshots(person.id, _MAX_REEMBEDDED_VIEWS)
        if not snapshots:
            return False
        embeddings = self._matcher.embed_all([deserialize_view(*row) for row in snapshots])
        person.embedding = normalize_vector(embeddings.sum(axis=0))
        person.weight = person.quality * len(snapshots)
        self._pending_updates[person.id] = person
        if time.monotonic() - self._write_time_s >= WRITE_INTERVAL_S:
            self._write_pending_updates()  # An interrupted run keeps its progress.
        return True
