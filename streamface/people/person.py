"""A person's record, and the interface of a store that keeps records across runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass
class Person:
    id: int
    name: str | None
    """The name in the gallery, if the person is enrolled."""
    embedding: np.ndarray
    """(128,) float32: the unit mean of the person's SFace embeddings."""
    weight: float
    """The sum of the qualities of the views in `embedding`."""
    quality: float
    """The highest quality of those views, from 0 to 1."""


class PersonStore(Protocol):
    def load_people(self, max_count: int) -> Iterable[Person]:
        """The `max_count` most recently seen people, least recent first."""

    def add_person(self, person: Person) -> int:
        """Store a new person, ignoring `person.id`. Returns an id that was never used before."""

    def update_person(self, person: Person) -> None:
        """Store the current values of `person`. Does nothing if that person was erased."""

    def poll_changes(self) -> bool:
        """Whether others have added, named or erased a person since `load_people`."""

    def close(self) -> None: ...
