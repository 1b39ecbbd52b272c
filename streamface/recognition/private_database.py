"""The base of the SQLite files that hold biometric data: versioned, owner-only and erasable."""

import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from streamface.errors import StreamfaceError
from streamface.recognition import erasure
from streamface.system.atomic_files import is_special_file

_log = logging.getLogger(__name__)

type InitialRows = Mapping[str, Sequence[object]]
"""One row per table name."""


class FileFormat(NamedTuple):
    description: str
    application_id: int
    version: int
    schema: tuple[str, ...]
    creating_command: str
    erasing_commands: str
    """The commands that retry a failed erasure."""
    busy_timeout_s: float = 60
    """How long to wait for another process's transaction."""


class PrivateDatabase:
    """An open file. Each change is one transaction, so a killed process loses nothing."""

    file_format: ClassVar[FileFormat]

    def __init__(
        self, path: str | Path, initial_rows: InitialRows | None, retry_erasure: bool
    ) -> None:
        """Open the file. With `initial_rows`, a missing or empty one becomes a new database.

        With `retry_erasure`, a VACUUM or journal wipe that failed earlier is run now.
        """
        self.path = Path(path).expanduser()
        description = self.file_format.description
        if is_special_file(self.path):
            raise StreamfaceError(f"cannot use {path} as a {description}: it is not a regular file")
        if initial_rows is None and not self.exists(self.path):
            raise StreamfaceError(
                f"there is no {description} {path}: {self.file_format.creating_command} creates one"
            )
        with self._translate_errors():
            if not self.exists(self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
                self.path.chmod(0o600)
            # The absolute path keeps SQLite from interpreting a name such as ":memory:". After a
            # stage has hung, the supervisor closes the other stages from its own thread.
            self._connection = sqlite3.connect(
                self.path.absolute(),
                timeout=self.file_format.busy_timeout_s,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._initialize_database(initial_rows)
            if retry_erasure:
                self._erase_deleted_data()
        except BaseException:
            self.close()
            raise

    @staticmethod
    def exists(path: str | Path) -> bool:
        """An empty file, as left by `mktemp` or an interrupted creation, counts as missing."""
        path = os.path.expanduser(path)
        return os.path.exists(path) and os.path.getsize(path) > 0

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _initialize_database(self, initial_rows: InitialRows | None) -> None:
        file_format, execute = self.file_format, self._connection.execute
        with self._translate_errors():
            erasure.enable_erasure(self._connection, file_format.application_id)
            execute("PRAGMA foreign_keys = ON")
            # With cache_spill, a long transaction would lock readers out.
            execute("PRAGMA cache_spill = OFF")
        # A write transaction would replace a foreign one-byte file, which SQLite treats as empty.
        is_new = initial_rows and not self.exists(self.path)
        with self._begin_transaction("IMMEDIATE" if is_new else "DEFERRED"):
            if initial_rows and not self.exists(self.path):  # Unless another process was first.
                for statement in file_format.schema:
                    execute(statement)
                for table, row in initial_rows.items():
                    execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
                execute(f"PRAGMA application_id = {file_format.application_id}")
                execute(f"PRAGMA user_version = {file_format.version}")
            (application_id,) = execute("PRAGMA application_id").fetchone()
            (version,) = execute("PRAGMA user_version").fetchone()
        if application_id != file_format.application_id:
            raise StreamfaceError(
                f"{self.path} is not a streamface {file_format.description}: specify another file"
            )
        if version != file_format.version:
            raise StreamfaceError(
                f"{self.path} has format version {version}, and this release reads "
                f"{file_format.version}: upgrade streamface"
            )

    def _erase_deleted_data(self) -> None:
        """A failure only warns: the change is committed, and the next open retries this step."""
        try:
            try:
                erasure.run_pending_vacuum(self._connection)
            finally:
                erasure.wipe_journal(self._connection, self.path)
        except (sqlite3.Error, OSError) as error:
            _log.warning(
                "Fragments of deleted data may remain in %s or its journal (%s). "
                "The next %s command retries erasing them.",
                self.path,
                error,
                self.file_format.erasing_commands,
            )

    @contextmanager
    def _begin_write_transaction(self) -> Iterator[None]:
        try:
            with self._begin_transaction("IMMEDIATE"):
                yield
        finally:
            self._erase_deleted_data()

    @contextmanager
    def _begin_transaction(self, mode: str) -> Iterator[None]:
        with self._translate_errors(), self._connection:
            self._connection.execute(f"BEGIN {mode}")
            yield

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise StreamfaceError(
                f"cannot use {self.path} as a {self.file_format.description}: {cause}"
            ) from error
