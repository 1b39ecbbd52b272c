import os
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from streamface.errors import StreamfaceError
from streamface.people.visit_log import VisitLog, VisitUpdate
from streamface.people.visit_log_people import VisitLogPersonStore
from streamface.recognition.gallery import GalleryStore, MatcherId
from streamface.recognition.matcher_registry import load_matcher
from streamface.recognition.view import extract_view
from tests.support.recognition import detect_portrait_face, make_random_view
from tests.support.visits import add_visit, make_person

DAY_S = 86_400


@pytest.fixture
def store(tmp_path):
    with VisitLogPersonStore(tmp_path / "log" / "visits.db") as person_store:
        yield person_store


def read_directory_bytes(store):
    return b"".join(path.read_bytes() for path in store.path.parent.iterdir())


def test_store_keeps_buffered_updates_and_never_reuses_ids(tmp_path):
    with VisitLogPersonStore(tmp_path / "visits.db") as store:
        assert [store.add_person(make_person(seed)) for seed in range(3)] == [1, 2, 3]
        store.update_person(make_person(9, "Ada", person_id=1))
        store.update_person(make_person(8, person_id=2))
        store.forget_people(3)
    with VisitLogPersonStore(tmp_path / "visits.db") as store:
        first, second = store.load_people(10)
        assert (first.id, first.name, first.weight, first.quality) == (1, "Ada", 2, 0.5)
        assert np.array_equal(second.embedding, make_person(8).embedding)
        assert store.add_person(make_person(4)) == 4
        assert [person.id for person in store.load_people(2)] == [2, 4]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_visit_log_is_single_file_with_owner_only_permissions(store):
    add_visit(store, store.add_person(make_person(1)), make_random_view(1))
    assert [path.stat().st_mode & 0o777 for path in store.path.parent.iterdir()] == [0o600]


def test_visit_log_rejects_gallery_and_newer_format_without_modifying_them(tmp_path, store):
    GalleryStore(tmp_path / "people.db", create_for=MatcherId("jets", "1")).close()
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("PRAGMA user_version = 2")
    for path, message in {
        tmp_path / "people.db": "not a streamface visit",
        store.path: "version 2",
    }.items():
        original_bytes = path.read_bytes()
        with pytest.raises(StreamfaceError, match=message):
            VisitLog(path, create=True)
        assert path.read_bytes() == original_bytes


def test_forget_erases_every_trace_and_a_running_store_cannot_restore_it(store):
    for seed in range(1, 21):
        person_id = store.add_person(make_person(seed, f"Name-{seed:02}"))
        add_visit(store, person_id, make_random_view(seed))
    store.load_people(100)
    jpeg = store.read_snapshot_jpeg(7)
    fragments = [b"Name-07", jpeg[1000:1032], jpeg[-32:], make_person(7).embedding.tobytes()[:32]]
    assert all(fragment in read_directory_bytes(store) for fragment in fragments)
    with VisitLog(store.path) as visit_log:
        visit_log.forget_people(7)
    store.update_person(make_person(7, "Name-07", person_id=7))
    store.update_visits([(7, VisitUpdate(1.0, 1.0, (9.0, (b"", b"", jpeg))))])
    assert add_visit(store, 7, make_random_view(7)) is None
    assert store.poll_changes()
    assert len(store.load_people(100)) == len(store.list_visits()) == 19
    assert not any(fragment in read_directory_bytes(store) for fragment in fragments)


def test_poll_changes_ignores_own_writes_and_does_not_wait_for_a_lock(store):
    store.load_people(10)
    add_visit(store, store.add_person(make_person(1)))
    assert not store.poll_changes()
    with VisitLog(store.path) as visit_log:
        visit_log.name_person(1, "Ada")
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("BEGIN EXCLUSIVE")
        assert not store.poll_changes()
    store.update_person(make_person(2, person_id=1))
    store.add_person(make_person(3))
    assert store.poll_changes()
    assert [person.name for person in store.load_people(10)] == ["Ada", None]


def test_name_person_joins_ids_that_have_one_name(store):
    for name in ("Ada", None):
        add_visit(store, store.add_person(make_person(1, name)))
    assert store.name_person(2, "Ada") == 1
    assert [(visit.person, visit.name) for visit in store.list_visits()] == [(1, "Ada")] * 2


def test_expire_people_erases_only_unnamed_people_not_seen_for_the_retention(store, monkeypatch):
    now = time.time()
    for seed, name in enumerate((None, "Ada", None)):
        add_visit(store, store.add_person(make_person(seed, name)), make_random_view(seed))
    add_visit(store, 3, start_wall=now + 20 * DAY_S)
    store.add_person(make_person(4))

    def list_people_after(day_count):
        monkeypatch.setattr(time, "time", lambda: now + day_count * DAY_S)
        store.expire_people()
        return {visit.person for visit in store.list_visits()}

    assert list_people_after(29) == {1, 2, 3}
    assert len(store.load_people(10)) == 3
    assert list_people_after(31) == {2, 3}
    assert make_person(0).embedding.tobytes()[:32] not in read_directory_bytes(store)
    store.set_retention_days(5)
    assert list_people_after(31) == {2}
    size_before_vacuum = store.path.stat().st_size
    list_people_after(33)
    assert store.path.stat().st_size < size_before_vacuum


def test_load_people_recomputes_embeddings_of_another_matcher_revision(store, shared_models):
    view = extract_view(detect_portrait_face(0))
    add_visit(store, store.add_person(make_person(1)), view)
    with closing(sqlite3.connect(store.path)) as database, database:
        database.execute("UPDATE people SET matcher_revision = 'older'")
    (person,) = store.load_people(10)
    assert person.embedding @ load_matcher("sface").embed(view) > 0.95
