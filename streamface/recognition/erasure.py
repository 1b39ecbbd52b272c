"""Keeps deleted rows out of an SQLite database's file, rollback journal and temporary files.

Every transaction copies the pages that it changes into the journal, with other people's rows on
them. By default SQLite then unlinks the journal, which leaves those pages in free disk blocks. Here
the journal persists until `wipe_journal` has overwritten it.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

_WIPE_BLOCK_BYTES = 1 << 20


def enable_erasure(database: sqlite3.Connection, application_id: int) -> None:
    """Call first on a new connection. Another application's database keeps its journal mode."""
    database.execute("PRAGMA secure_delete = ON")
    database.execute("PRAGMA temp_store = MEMORY")  # VACUUM's copy and statement journals.
    # The first read rolls back a crashed writer's journal, and it precedes any change of
    # journal_mode. Only in exclusive locking mode does that rollback not unlink the journal.
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    is_empty = database.execute("PRAGMA page_count").fetchall() == [(0,)]
    if is_empty or database.execute("PRAGMA application_id").fetchall() == [(application_id,)]:
        database.execute("PRAGMA journal_mode = PERSIST").fetchall()
    database.execute("PRAGMA locking_mode = NORMAL")
    database.execute("PRAGMA schema_version").fetchall()  # The next read releases the lock.


def wipe_journal(database: sqlite3.Connection, path: Path) -> None:
    """Overwrite the journal of the database at `path` with zeros, and delete it."""
    journal_path = Path(f"{path.resolve()}-journal")
    if not journal_path.exists() or not try_begin_write(database):
        return  # A writer that holds the lock wipes the journal after its own transaction.
    with database, suppress(FileNotFoundError):
        with journal_path.open("r+b") as journal:
            journal_size = os.fstat(journal.fileno()).st_size
            for offset in range(0, journal_size, _WIPE_BLOCK_BYTES):
                journal.write(bytes(min(_WIPE_BLOCK_BYTES, journal_size - offset)))
            journal.flush()
            os.fsync(journal.fileno())
        with suppress(PermissionError):  # On Windows, SQLite keeps a persistent journal open.
            journal_path.unlink()


def schedule_vacuum(database: sqlite3.Connection) -> None:
    """Call in the transaction that deletes rows, so that the request outlives a failure.

    secure_delete zeroes the rows, but not the copies left when B-tree pages were rebalanced.
    """
    database.execute("CREATE TABLE IF NOT EXISTS pending_vacuums (id INTEGER PRIMARY KEY)")
    database.execute("INSERT INTO pending_vacuums VALUES (NULL)")


def run_pending_vacuum(database: sqlite3.Connection) -> None:
    """Rewrite the database file, if `schedule_vacuum` was called since the last rewrite."""
    if not database.execute("PRAGMA table_info(pending_vacuums)").fetchall():
        return
    if request_ids := database.execute("SELECT id FROM pending_vacuums").fetchall():
        database.execute("VACUUM")
        database.executemany("DELETE FROM pending_vacuums WHERE id = ?", request_ids)


def try_begin_write(database: sqlite3.Connection) -> bool:
    """Take the write lock without waiting. False if another connection holds it."""
    (timeout_ms,) = database.execute("PRAGMA busy_timeout").fetchone()
    database.execute("PRAGMA busy_timeout = 0")
    try:
        database.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    finally:
        database.execute(f"PRAGMA busy_timeout = {timeout_ms}")
    return True
