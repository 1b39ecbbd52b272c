import csv
import json
from datetime import datetime

import pytest
from click.testing import CliRunner

from streamface import cli, demo
from streamface.errors import StreamfaceError
from streamface.people.visit_log_people import VisitLogPersonStore
from streamface.recognition.gallery import GalleryStore
from streamface.recognition.view import extract_view
from tests.support.events import run_cli_checked
from tests.support.recognition import detect_portrait_face, make_random_view
from tests.support.visits import add_visit, make_person


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store():
    with VisitLogPersonStore("v.db") as person_store:
        yield person_store


def invoke_visits(command_line):
    arguments = ["visits", *command_line.split(), "--visits", "v.db"]
    result = CliRunner().invoke(cli.streamface, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def list_column(column, options=""):
    return [visit[column] for visit in json.loads(invoke_visits(f"list --format json {options}"))]


def test_visits_list_filters_by_local_day_and_by_person(store):
    midnight = datetime(2030, 5, 2).timestamp()
    for name in ("Ada", None):
        store.add_person(make_person(1, name))
    for person_id, offset_s in [(1, -600), (2, -30), (1, 600), (2, 86_400)]:
        add_visit(store, person_id, start_wall=midnight + offset_s)
    assert list_column("visit", "--day 2030-05-01") == [1, 2]
    assert list_column("visit", "--day 2030-05-02") == [2, 3]
    assert list_column("visit", "--person 2") == [2, 4]
    (start,) = list_column("start", "--day 2030-05-02 --person Ada")
    assert start.startswith("2030-05-02T00:10:00") and datetime.fromisoformat(start).tzinfo
    assert list_column("visit", "--person Bo") == []


def test_visits_list_keeps_user_text_inert_in_every_format(store):
    name, source = '=HYPERLINK("x")', "@\x1b[2J\n,door"
    add_visit(store, store.add_person(make_person(1, name)), source=source)
    (row,) = csv.DictReader(invoke_visits("list --format csv").splitlines(keepends=True))
    assert (row["name"], row["source"], row["duration_s"]) == (f"'{name}", f"'{source}", "60.0")
    assert list_column("source") == [source]
    _, line = invoke_visits("list").splitlines()
    assert line.endswith(f"@\\u001b[2J\\u000a,door  {name}")


def test_visits_list_saves_the_listed_snapshots(store, tmp_path):
    add_visit(store, store.add_person(make_person(1)))
    add_visit(store, 1, make_random_view(1))
    invoke_visits("list --snapshots faces")
    images = {path.name: path.read_bytes() for path in (tmp_path / "faces").iterdir()}
    assert images == {"person-1-visit-2.jpg": store.read_snapshot_jpeg(2)}


def test_visits_name_enrols_the_snapshots_and_follows_a_gallery_rename(store):
    add_visit(store, store.add_person(make_person(1)), extract_view(detect_portrait_face(0)))
    invoke_visits("name 1 Ada --gallery g.db --matcher jets")
    assert list_column("name") == ["Ada"]
    with pytest.raises(StreamfaceError, match="already enrolled as Ada"):
        invoke_visits("name 1 Eve --gallery g.db")
    with GalleryStore("g.db") as gallery:
        gallery.rename_person("Ada", "Eve")
        invoke_visits("name 1 Eve --gallery g.db")
        assert gallery.get_view_counts() == {"Eve": 1}
    assert list_column("name") == ["Eve"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("forget 1 9", "no person 9"),
        ("name 9 Ada --gallery g.db", "no person 9"),
        ("name 1 Ada --gallery g.db", "no snapshot"),
        ("list --day 2030-13-01", "YYYY-MM-DD"),
    ],
)
def test_visits_commands_reject_bad_input_and_change_nothing(
    store, tmp_path, command_line, message
):
    add_visit(store, store.add_person(make_person(1)))
    with pytest.raises(StreamfaceError, match=message):
        invoke_visits(command_line)
    assert list_column("person") == [1]
    assert [path.name for path in tmp_path.iterdir()] == ["v.db"]


@pytest.mark.system
def test_run_keeps_person_ids_across_runs_and_applies_name_and_forget(shared_models):
    run_cli_checked("run", demo.CLIP_PATH, "--visits", "v.db", "--csv", "first.csv")
    assert sorted(list_column("person")) == [1, 2]
    with open("first.csv", newline="") as file:
        assert {row["person"] for row in csv.DictReader(file) if row["frame"] == "1"} == {"1", "2"}
    invoke_visits("name 1 Ada --gallery g.db")
    invoke_visits("forget 2")
    arguments = ["--visits", "v.db", "--gallery", "g.db", "--events", "-"]
    arguments += ["--set", "visits.retention_days=inf"]
    events = map(json.loads, run_cli_checked("run", demo.CLIP_PATH, *arguments).stdout.splitlines())
    assert [
        (event["state"], event["person"], event["name"])
        for event in events
        if event["type"] == "visit" and event["state"] == "start"
    ] == [("start", 1, "Ada"), ("start", 3, None)]
    assert sorted(list_column("person")) == [1, 1, 3]
