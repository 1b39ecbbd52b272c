"""The known people, searchable by embedding and by name, in bounded memory."""

from collections.abc import Iterable
from itertools import count

import numpy as np

from streamface.people.person import Person, PersonStore
from streamface.people.pooling import EmbeddingPool
from streamface.people.thresholds import get_match_threshold

EMBEDDING_SIZE = 128
# With this limit, new views keep a minimum weight, so the mean follows a changing appearance.
_MAX_PERSON_WEIGHT = 30.0


class PersonIndex:
    """Holds up to `capacity` people, and evicts the least recently seen, unnamed ones first.

    Ids come from `store`, or without one, count from `first_id`.
    """

    def __init__(self, capacity: int, first_id: int = 1, store: PersonStore | None = None) -> None:
        self._capacity = capacity
        self._ids = count(first_id)
        self._store = store
        self._embeddings = np.zeros((capacity, EMBEDDING_SIZE), np.float32)
        self._qualities = np.zeros(capacity, np.float32)
        self._named_mask = np.zeros(capacity, bool)
        self._replace_people(store.load_people(capacity) if store else ())

    def __len__(self) -> int:
        return len(self._people)

    def get_person(self, person_id: int | None) -> Person | None:
        """None if that person was evicted or erased."""
        row = None if person_id is None else self._rows_by_id.get(person_id)
        return None if row is None else self._people[row]

    def find_by_name(self, name: str) -> Person | None:
        return self.get_person(self._ids_by_name.get(name))

    def find_nearest(
        self, pool: EmbeddingPool, excluded_ids: Iterable[int], unnamed_only: bool = False
    ) -> tuple[Person | None, float]:
        """The best candidate, and its similarity minus its threshold: a match if that is >= 0."""
        person_count = len(self._people)
        qualities = np.minimum(self._qualities[:person_count], pool.quality)
        similarities = self._embeddings[:person_count] @ pool.embedding
        margins = similarities - get_match_threshold(person_count, qualities)
        margins[[self._rows_by_id[key] for key in self._rows_by_id.keys() & excluded_ids]] = -np.inf
        if unnamed_only:
            margins[self._named_mask[:person_count]] = -np.inf
        margin = float(margins.max(initial=-np.inf))
        return (self._people[margins.argmax()] if margin > -np.inf else None), margin

    def add_person(self, pool: EmbeddingPool, name: str | None) -> Person:
        person = Person(0, name, pool.embedding, pool.weight, pool.quality)
        person.id = self._store.add_person(person) if self._store else next(self._ids)
        self._insert_person(person)
        return person

    def update_person(
        self, person: Person, pool: EmbeddingPool | None = None, name: str | None = None
    ) -> None:
        """Add the views of `pool` to `person`, and set its `name` if it has none."""
        if pool:
            merged_pool = EmbeddingPool(person.embedding, person.weight, person.quality).merge(pool)
            person.embedding, person.quality = merged_pool.embedding, merged_pool.quality
            person.weight = min(merged_pool.weight, _MAX_PERSON_WEIGHT)
        if person.name is None:
            person.name = name
        self._write_row(self._rows_by_id[person.id], person)
        if self._store:
            self._store.update_person(person)

    def mark_seen(self, person: Person) -> None:
        self._rows_by_id[person.id] = self._rows_by_id.pop(person.id)

    def reload_changes(self) -> None:
        """Apply the changes that other processes have made to the store."""
        if self._store and self._store.poll_changes():
            self._replace_people(self._store.load_people(self._capacity))

    def _replace_people(self, people: Iterable[Person]) -> None:
        self._people: list[Person] = []
        """The person of each row of the arrays."""
        self._rows_by_id: dict[int, int] = {}
        """Ordered from the least to the most recently seen."""
        self._ids_by_name: dict[str, int] = {}
        for person in people:
            self._insert_person(person)

    def _insert_person(self, person: Person) -> None:
        if len(self._people) < self._capacity:
            row = len(self._people)
            self._people.append(person)
        else:
            row = self._evict_person()
            self._people[row] = person
        self._rows_by_id[person.id] = row
        self._write_row(row, person)

    def _evict_person(self) -> int:
        """Remove one person, and return the free row."""
        rows = self._rows_by_id.values()
        row = next((row for row in rows if self._people[row].name is None), next(iter(rows)))
        person = self._people[row]
        del self._rows_by_id[person.id]
        if person.name is not None and self._ids_by_name.get(person.name) == person.id:
            del self._ids_by_name[person.name]
        return row

    def _write_row(self, row: int, person: Person) -> None:
        self._embeddings[row], self._qualities[row] = person.embedding, person.quality
        self._named_mask[row] = person.name is not None
        if person.name is not None:
            self._ids_by_name.setdefault(person.name, person.id)
