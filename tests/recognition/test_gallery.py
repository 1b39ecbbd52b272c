import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

from streamface.errors import StreamfaceError, UsageError
from streamface.recognition.gallery import GalleryStore, MatcherId
from tests.support.recognition import make_random_view

MATCHER = MatcherId("jets", "old")


def add_views(gallery, name, *seeds):
    embeddings = np.array([[seed, 1.5] for seed in seeds])
    return gallery.add_views(name, [make_random_view(seed) for seed in seeds], embeddings, MATCHER)


@pytest.fixture
def gallery(tmp_path):
    with GalleryStore(tmp_path / "new directory" / "people ?#.db", create_for=MATCHER) as store:
        yield store


def test_gallery_round_trips_views_and_skips_duplicates(gallery):
    add_views(gallery, "Ann", 1, 2, 2)
    assert add_views(gallery, "Ann", 2, 3).tolist() == [[3, 1.5]]
    with GalleryStore(gallery.path) as reopened:
        assert reopened.read_snapshot()[1]["Ann"].tolist() == [1, 1.5, 2, 1.5, 3, 1.5]
        for seed, view in enumerate(reopened.read_views("Ann"), 1):
            for field in ("crop", "shape", "visible"):
                assert np.array_equal(getattr(view, field), getattr(make_random_view(seed), field))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_gallery_is_single_file_with_owner_only_permissions(gallery, tmp_path):
    add_views(gallery, "Ann", 1)
    assert list(gallery.path.parent.iterdir()) == [gallery.path]
    empty_path = tmp_path / "touched.db"
    empty_path.touch(0o644)
    with GalleryStore(empty_path, create_for=MATCHER):
        assert {path.stat().st_mode & 0o777 for path in (gallery.path, empty_path)} == {0o600}


@pytest.mark.parametrize(
    "name", ["李 雷", "O'Neil\"; DROP TABLE people;--", "../x/%s", "👩‍🚀", "007"]
)
def test_gallery_accepts_any_printable_name(gallery, name):
    add_views(gallery, name, 1)
    assert gallery.get_view_counts() == {name: 1}


def test_gallery_normalizes_names_to_nfc(gallery):
    add_views(gallery, "Zoe\u0308 ", 1)
    add_views(gallery, "Zo\u00eb", 2)
    assert gallery.get_view_counts() == {"Zo\u00eb": 2}


@pytest.mark.parametrize("name", ["", "  ", "a\nb", "\x1b[2J", "\udcff", "x" * 201])
def test_gallery_rejects_invalid_name(gallery, name):
    with pytest.raises(UsageError, match="name"):
        add_views(gallery, name, 1)


def test_remove_erases_name_crop_and_shape_from_file(gallery):
    for seed in range(40):
        add_views(gallery, f"Person-{seed:02}-name", seed)
    png = cv2.imencode(".png", make_random_view(7).crop)[1].tobytes()
    fragments = [b"Person-07-name", png[9000:9032], make_random_view(7).shape.tobytes()[:32]]
    assert all(fragment in gallery.path.read_bytes() for fragment in fragments)
    gallery.remove_people("Person-07-name")
    assert not any(fragment in gallery.path.read_bytes() for fragment in fragments)
    assert len(gallery.get_view_counts()) == 39


def read_seeds(gallery, name):
    """The seeds of a person's embeddings, each of which must still belong to its view."""
    seeds = gallery.read_snapshot()[1][name][::2].astype(int).tolist()
    for seed, view in zip(seeds, gallery.read_views(name), strict=True):
        assert np.array_equal(view.crop, make_random_view(seed).crop)
    return seeds


def test_remove_views_erases_only_those_views_and_their_embeddings(gallery):
    add_views(gallery, "Ann", 1, 2, 3, 4)
    gallery.remove_views("Ann", [2, 4, 2])
    assert read_seeds(gallery, "Ann") == [1, 3]
    assert make_random_view(2).shape.tobytes()[:32] not in gallery.path.read_bytes()


@pytest.mark.parametrize(
    ("view_numbers", "message"), [([0], "no view 0"), ([1, 3], "1 to 2"), ([1, 2], "without a")]
)
def test_remove_views_rejects_invalid_numbers_and_the_last_view(gallery, view_numbers, message):
    add_views(gallery, "Ann", 1, 2)
    with pytest.raises(StreamfaceError, match=message):
        gallery.remove_views("Ann", view_numbers)
    assert read_seeds(gallery, "Ann") == [1, 2]


def test_merge_people_appends_distinct_views_and_erases_the_first_name(gallery):
    add_views(gallery, "Ann-Secret", 1, 2)
    add_views(gallery, "Bob", 2, 3)
    for name, target_name, message in [("Bob", " Bob", "itself"), ("Bob", "Cy", "no person")]:
        with pytest.raises(StreamfaceError, match=message):
            gallery.merge_people(name, target_name)
    gallery.merge_people("Ann-Secret", "Bob")
    assert read_seeds(gallery, "Bob") == [2, 3, 1]
    assert b"Ann-Secret" not in gallery.path.read_bytes()


def link_journal(gallery, link_path):
    """A hard link keeps the journal's blocks readable after it is unlinked, as a disk does."""
    journal_path = Path(f"{gallery.path}-journal")
    journal_path.touch()
    link_path.hardlink_to(journal_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda gallery: gallery.remove_people("Ann-Secret"),
        lambda gallery: gallery.rename_person("Ann-Secret", "Eve"),
        lambda gallery: add_views(gallery, "Bob", 2),
        lambda gallery: gallery.rebuild_embeddings(MATCHER, lambda views: np.ones(2)),
    ],
    ids=["remove", "rename", "add", "rebuild"],
)
def test_changes_overwrite_the_journal_before_unlinking_it(gallery, tmp_path, change):
    add_views(gallery, "Ann-Secret", 1)
    link_journal(gallery, tmp_path / "blocks")
    change(gallery)
    assert set((tmp_path / "blocks").read_bytes()) == {0}
    assert list(gallery.path.parent.iterdir()) == [gallery.path]


def test_open_rolls_back_and_overwrites_a_crashed_writers_journal(gallery, tmp_path):
    add_views(gallery, "Ann-Secret", 1, 2, 3)
    link_journal(gallery, tmp_path / "blocks")
    script = (
        "import os, sqlite3, sys\n"
        "database = sqlite3.connect(sys.argv[1])\n"
        "database.executescript('PRAGMA cache_size = 1; PRAGMA secure_delete = 1; BEGIN;"
        " DELETE FROM people; DELETE FROM views')\n"
        "os._exit(9)"
    )
    committed = gallery.path.read_bytes()
    assert subprocess.run([sys.executable, "-c", script, gallery.path]).returncode == 9
    assert gallery.path.read_bytes() != committed
    with GalleryStore(gallery.path) as reopened:
        assert reopened.get_view_counts() == {"Ann-Secret": 3}
    assert set((tmp_path / "blocks").read_bytes()) == {0}


def test_open_preserves_journal_of_active_writer(gallery):
    add_views(gallery, "Ann", 1)
    with closing(sqlite3.connect(gallery.path)) as writer:
        writer.execute("UPDATE people SET name = 'Eve'")
        with GalleryStore(gallery.path) as reader:
            assert reader.get_view_counts() == {"Ann": 1}
        assert b"Ann" in Path(f"{gallery.path}-journal").read_bytes()


def test_remove_succeeds_when_vacuum_fails_and_open_retries_it(gallery, caplog):
    resource = pytest.importorskip("resource")
    for seed in range(20):
        add_views(gallery, f"Person {seed}", seed)
    gallery.rename_person("Person 0", "Ann")
    full_size, limits = gallery.path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    # The removal's journal fits within this file size limit; that of VACUUM does not.
    resource.setrlimit(resource.RLIMIT_FSIZE, (full_size - 100_000, limits[1]))
    try:
        gallery.remove_people("Ann")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "retries erasing" in caplog.text
    assert gallery.path.stat().st_size == full_size
    with GalleryStore(gallery.path) as reopened:
        assert len(reopened.get_view_counts()) == 19
    assert gallery.path.stat().st_size < full_size
    vacuumed = gallery.path.read_bytes()
    with GalleryStore(gallery.path):
        assert gallery.path.read_bytes() == vacuumed


def test_gallery_is_unchanged_after_rejected_operation(gallery):
    add_views(gallery, "Ann", 1)
    add_views(gallery, "Bob", 2)
    with pytest.raises(StreamfaceError, match="no person named Cy"):
        gallery.remove_people("Ann", "Cy")
    with pytest.raises(StreamfaceError, match="Bob is already"):
        gallery.rename_person("Ann", "Bob")
    with pytest.raises(StreamfaceError, match="rebuilt with another matcher"):
        gallery.add_views("Cy", [make_random_view(3)], np.ones((1, 2)), MatcherId("sface", "1"))
    assert gallery.get_view_counts() == {"Ann": 1, "Bob": 1}


def test_gallery_is_intact_after_process_dies_during_rebuild(gallery):
    add_views(gallery, "Ann", 1)
    add_views(gallery, "Bob", 2, 3)
    script = (
        "import os, sys, numpy\n"
        "from streamface.recognition.gallery import GalleryStore\n"
        "GalleryStore(sys.argv[1]).rebuild_embeddings(('sface', '1'), "
        "lambda views: os._exit(9) if len(views) == 2 else numpy.zeros(9))"
    )
    assert subprocess.run([sys.executable, "-c", script, gallery.path]).returncode == 9
    matcher, people = gallery.read_snapshot()
    assert (matcher, people["Ann"].tolist()) == (MATCHER, [1, 1.5])


def test_gallery_rejects_foreign_files_without_modifying_them(tmp_path, gallery):
    (tmp_path / "notes.txt").write_text("plain text" * 99)
    (tmp_path / "byte.txt").write_text("x")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    with closing(sqlite3.connect(gallery.path)) as newer_database:
        newer_database.execute("PRAGMA user_version = 2")
    for path, message in {
        tmp_path / "notes.txt": "not a database",
        tmp_path / "byte.txt": "not a",
        tmp_path / "other.db": "not a streamface gallery",
        gallery.path: "format version 2",
    }.items():
        original_bytes = path.read_bytes()
        with pytest.raises(StreamfaceError, match=message):
            GalleryStore(path, create_for=MATCHER)
        assert path.read_bytes() == original_bytes
