"""The gallery file: people, their aligned views, and one matcher's embeddings of the views."""

import sqlite3
import unicodedata
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from streamface.errors import StreamfaceError, UsageError
from streamface.recognition import erasure
from streamface.recognition.private_database import FileFormat, PrivateDatabase
from streamface.recognition.view import FaceView

FORMAT_VERSION = 1
MAX_NAME_LENGTH = 200
_SCHEMA = (
    "CREATE TABLE matcher (name TEXT NOT NULL, revision TEXT NOT NULL)",
    "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,"
    " descriptions BLOB NOT NULL)",
    "CREATE TABLE views (id INTEGER PRIMARY KEY,"
    " person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,"
    " shape BLOB NOT NULL, visible BLOB NOT NULL, crop BLOB NOT NULL)",
    "CREATE INDEX views_by_person ON views (person)",
)

_INSERT_VIEW = "INSERT INTO views VALUES (NULL, ?, ?, ?, ?)"

type SerializedView = tuple[bytes, bytes, bytes]
"""The shape, the visibility mask and the encoded crop."""
type _ViewRow = tuple[SerializedView, bytes]
"""A view and its embedding."""


class MatcherId(NamedTuple):
    name: str
    revision: str
    """Changes with the matcher's weights, which invalidates the stored embeddings."""


def normalize_name(name: str) -> str:
    """Validate `name`, and return it stripped and in Unicode normal form NFC."""
    normalized_name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(normalized_name) <= MAX_NAME_LENGTH:
        raise UsageError(
            f"a name must have 1 to {MAX_NAME_LENGTH} characters, not {len(normalized_name)}"
        )
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in normalized_name):
        raise UsageError(
            f"the name {normalized_name!r} has control characters or is not valid Unicode"
        )
    return normalized_name


class GalleryStore(PrivateDatabase):
    """An open gallery."""

    file_format = FileFormat(
        description="gallery",
        application_id=int.from_bytes(b"SFgl"),
        version=FORMAT_VERSION,
        schema=_SCHEMA,
        creating_command="`streamface enroll`",
        erasing_commands="`streamface gallery` or `enroll`",
    )

    def __init__(
        self, path: str | Path, create_for: MatcherId | None = None, retry_erasure: bool = True
    ) -> None:
        """Open the file. With `create_for`, a missing or empty one becomes a new gallery."""
        initial_rows = None if create_for is None else {"matcher": create_for}
        super().__init__(path, initial_rows, retry_erasure)

    @property
    def matcher(self) -> MatcherId:
        with self._translate_errors():
            return MatcherId(
                *self._connection.execute("SELECT name, revision FROM matcher").fetchone()
            )

    def get_view_counts(self) -> dict[str, int]:
        """The view count of each person, sorted by name."""
        query = (
            "SELECT name, (SELECT count(*) FROM views WHERE person = people.id)"
            " FROM people ORDER BY name"
        )
        with self._translate_errors():
            return dict(self._connection.execute(query))

    def read_snapshot(self) -> tuple[MatcherId, dict[str, np.ndarray]]:
        """Read the matcher id and each person's flattened embeddings in one transaction."""
        with self._begin_transaction("DEFERRED"):
            rows = self._connection.execute("SELECT name, descriptions FROM people ORDER BY id")
            return self.matcher, {name: np.frombuffer(blob, "<f2") for name, blob in rows}

    def read_views(self, name: str) -> list[FaceView]:
        query = "SELECT shape, visible, crop FROM views WHERE person = ? ORDER BY id"
        with self._translate_errors():
            rows = self._connection.execute(query, (self._get_person_id(name),)).fetchall()
        return [deserialize_view(*row) for row in rows]

    def add_views(
        self, name: str, views: Sequence[FaceView], embeddings: np.ndarray, matcher: MatcherId
    ) -> np.ndarray:
        """Store the views that are not duplicates, and return their rows of `embeddings`."""
        name = normalize_name(name)
        new_embeddings = {
            serialize_view(view): row for view, row in zip(views, embeddings, strict=True)
        }
        with self._begin_write_transaction():
            if self.matcher != matcher:
                raise StreamfaceError(
                    f"{self.path} was rebuilt with another matcher during enrolment: "
                    f"enrol {name} again"
                )
            self._connection.execute("INSERT OR IGNORE INTO people VALUES (NULL, ?, x'')", (name,))
            person_id, stored_bytes = self._connection.execute(
                "SELECT id, descriptions FROM people WHERE name = ?", (name,)
            ).fetchone()
            query = "SELECT shape, visible, crop FROM views WHERE person = ?"
            for stored_view in self._connection.execute(query, (person_id,)):
                new_embeddings.pop(stored_view, None)
            self._connection.executemany(
                _INSERT_VIEW,
                [(person_id, *columns) for columns in new_embeddings],
            )
            added_embeddings = np.array(list(new_embeddings.values()), "<f2")
            self._write_embeddings(person_id, stored_bytes + added_embeddings.tobytes())
        return added_embeddings

    def remove_people(self, *names: str) -> None:
        """Delete people in one transaction, and overwrite their data in the file."""
        with self._begin_write_transaction():
            person_ids = [(self._get_person_id(name),) for name in names]
            self._connection.executemany("DELETE FROM people WHERE id = ?", person_ids)
            erasure.schedule_vacuum(self._connection)

    def remove_views(self, name: str, view_numbers: Collection[int]) -> None:
        """Erase views and their embeddings. The numbers count `read_views` from 1."""
        with self._begin_write_transaction():
            person_id = self._get_person_id(name)
            rows = self._read_view_rows(person_id)
            if invalid_numbers := [n for n in view_numbers if not 1 <= n <= len(rows)]:
                raise StreamfaceError(
                    f"{name} has no view {invalid_numbers[0]}: the numbers are 1 to {len(rows)}"
                )
            kept_rows = [
                row for view_number, row in enumerate(rows, 1) if view_number not in view_numbers
            ]
            if not kept_rows:
                raise StreamfaceError(
                    f"that would leave {name} without a view: enrol another view first, "
                    "or remove the person"
                )
            self._replace_view_rows(person_id, kept_rows)

    def merge_people(self, name: str, target_name: str) -> None:
        """Append the views of `name` to those of `target_name`, and erase `name`."""
        with self._begin_write_transaction():
            person_id, target_id = self._get_person_id(name), self._get_person_id(target_name)
            if person_id == target_id:
                raise UsageError(f"cannot merge {name} with itself: specify two different names")
            rows = self._read_view_rows(target_id) + self._read_view_rows(person_id)
            self._connection.execute("DELETE FROM people WHERE id = ?", (person_id,))
            self._replace_view_rows(target_id, list(dict(rows).items()))

    def rename_person(self, name: str, new_name: str) -> None:
        new_name = normalize_name(new_name)
        with self._begin_write_transaction():
            parameters = (new_name, self._get_person_id(name))
            try:
                self._connection.execute("UPDATE people SET name = ? WHERE id = ?", parameters)
            except sqlite3.IntegrityError:
                raise StreamfaceError(
                    f"{new_name} is already in {self.path}: choose another name"
                ) from None
            erasure.schedule_vacuum(self._connection)

    def rebuild_embeddings(
        self, matcher: MatcherId, embed_views: Callable[[list[FaceView]], np.ndarray]
    ) -> None:
        """Recompute all embeddings. Readers see the old ones until the transaction commits."""
        with self._begin_write_transaction():
            for person_id, name in self._connection.execute(
                "SELECT id, name FROM people"
            ).fetchall():
                embeddings = embed_views(self.read_views(name))
                self._write_embeddings(person_id, embeddings.astype("<f2").tobytes())
            self._connection.execute("UPDATE matcher SET name = ?, revision = ?", matcher)

    def _read_view_rows(self, person_id: int) -> list[_ViewRow]:
        query = "SELECT shape, visible, crop FROM views WHERE person = ? ORDER BY id"
        views = self._connection.execute(query, (person_id,)).fetchall()
        query = "SELECT name, descriptions FROM people WHERE id = ?"
        name, embedding_bytes = self._connection.execute(query, (person_id,)).fetchone()
        if not views or len(embedding_bytes) % (2 * len(views)):
            raise StreamfaceError(
                f"{self.path} is damaged: the embeddings of {name} do not match its "
                f"{len(views)} views. Try `streamface gallery rebuild`"
            )
        embeddings = np.frombuffer(embedding_bytes, "<f2").reshape(len(views), -1)
        return list(zip(views, map(np.ndarray.tobytes, embeddings), strict=True))

    def _replace_view_rows(self, person_id: int, rows: list[_ViewRow]) -> None:
        self._connection.execute("DELETE FROM views WHERE person = ?", (person_id,))
        self._connection.executemany(_INSERT_VIEW, [(person_id, *view) for view, _ in rows])
        self._write_embeddings(person_id, b"".join(embedding for _, embedding in rows))
        erasure.schedule_vacuum(self._connection)

    def _write_embeddings(self, person_id: int, embedding_bytes: bytes) -> None:
        self._connection.execute(
            "UPDATE people SET descriptions = ? WHERE id = ?", (embedding_bytes, person_id)
        )

    def _get_person_id(self, name: str) -> int:
        query = "SELECT id FROM people WHERE name = ?"
        row = self._connection.execute(query, (normalize_name(name),)).fetchone()
        if row is None:
            raise StreamfaceError(
                f"there is no person named {name} in {self.path}: see `streamface gallery list`"
            )
        return row[0]


def serialize_view(view: FaceView, lossless: bool = True) -> SerializedView:
    """The crop is a PNG if `lossless`, and otherwise a JPEG."""
    if lossless:
        encoded_crop = cv2.imencode(".png", view.crop)[1]
    else:
        parameters = [cv2.IMWRITE_JPEG_QUALITY, 85, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
        encoded_crop = cv2.imencode(".jpg", view.crop, parameters)[1]
    return view.shape.astype("<f4").tobytes(), view.visible.tobytes(), encoded_crop.tobytes()


def deserialize_view(shape: bytes, visible: bytes, encoded_crop: bytes) -> FaceView:
    crop = cv2.imdecode(np.frombuffer(encoded_crop, np.uint8), cv2.IMREAD_COLOR)
    if crop is None:
        raise StreamfaceError("a stored crop is not a valid image: restore the file from a backup")
    return FaceView(crop, np.frombuffer(shape, "<f4").reshape(-1, 3), np.frombuffer(visible, bool))
