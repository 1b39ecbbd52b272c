import subprocess
import sys

import cv2
import numpy as np
import pytest

from streamface.frame import Frame, SourceStatus
from streamface.people.visit_log import VisitLog
from streamface.people.visit_log_people import VisitLogPersonStore
from streamface.stages.visits import VisitsStage
from tests.support.events import make_face, open_stage, process_and_close
from tests.support.visits import make_person

START_WALL = 4e9


def make_frame(t, *faces, source="door"):
    return Frame(source, 0, float(t), START_WALL + t, faces=list(faces))


def run_stage(*records, provided=("people",), **options):
    records = [*records, SourceStatus("door", "ended")]
    process_and_close(open_stage(VisitsStage, provided=provided, **options), *records)
    return [
        (record.t, fields["state"], fields["person"], fields["name"])
        for record in records
        for _, fields in record.emitted
    ]


def make_crop(blur_px, channel):
    """A checkerboard, which is brightest in `channel`."""
    crop = np.zeros((112, 112, 3), np.uint8)
    crop[..., channel] = np.kron(np.indices((14, 14)).sum(0) % 2, np.full((8, 8), 255))
    return cv2.GaussianBlur(crop, (0, 0), blur_px)


@pytest.fixture
def log_path(tmp_path):
    with VisitLogPersonStore(tmp_path / "visits.db") as store:
        for name in (None, None, "Ada"):
            store.add_person(make_person(1, name))
    return store.path


def test_visit_spans_tracks_and_reconnections_and_ends_after_the_absence():
    assert run_stage(
        make_frame(0, make_face(1)),
        make_frame(1, make_face(1, person=5)),
        SourceStatus("door", "offline"),
        make_frame(20, make_face(2, person=5)),
        make_frame(50),
        make_frame(51),
        make_frame(60, make_face(3, person=5)),
        make_frame(99, make_face(4, person=5)),
    ) == [
        (1, "start", 5, None),
        (51, "end", 5, None),
        (60, "start", 5, None),
        (99, "end", 5, None),
        (99, "start", 5, None),
        (None, "end", 5, None),
    ]


@pytest.mark.parametrize("named_id", [5, 6])
def test_resident_who_is_first_decided_a_stranger_arrives_once_by_name(named_id):
    assert run_stage(
        make_frame(0, make_face(person=5)),
        make_frame(2, make_face(person=named_id, name="Ada")),
        make_frame(9),
        provided={"people", "names"},
    ) == [(2, "start", named_id, "Ada"), (None, "end", named_id, "Ada")]


def test_stranger_who_is_replaced_at_a_cut_arrives_after_the_delay():
    events = run_stage(
        make_frame(0, make_face(person=5)),
        make_frame(1, make_face(person=6, name="Ada", appearance_changed=True)),
        make_frame(3),
        provided={"people", "names"},
    )
    assert events[:2] == [(1, "start", 6, "Ada"), (3, "start", 5, None)]


def test_log_has_a_visit_per_source_from_the_start_of_the_track(log_path):
    events = run_stage(
        make_frame(1, make_face()),
        make_frame(2, make_face(person=3)),
        make_frame(3, make_face(person=3), source="hall"),
        make_frame(4, make_face(person=3)),
        make_frame(5, make_face(person=3), source="hall"),
        make_frame(6),
        path=log_path,
    )
    assert events[0] == (2, "start", 3, "Ada")
    with VisitLog(log_path) as visit_log:
        assert [visit[1:] for visit in visit_log.list_visits()] == [
            (3, "Ada", "door", START_WALL + 1, START_WALL + 4, 1, 4),
            (3, "Ada", "hall", START_WALL + 3, START_WALL + 5, 3, 5),
        ]


@pytest.mark.parametrize(
    ("later_faces", "expected_channel"),
    [
        ([{"person": 1, "crop": make_crop(4, 2)}, {"person": 1}], 0),
        ([{"person": 1, "crop": make_crop(0.5, 2), "yaw": 50.0}, {"person": 1}], 0),
        ([{"person": 1, "crop": make_crop(0.5, 2)}, {"person": 1}], 2),
        ([{"person": 1, "crop": make_crop(0.5, 2)}, {"person": 2}], 0),
    ],
    ids=["blurred", "turned", "sharper", "dissolve"],
)
def test_snapshot_is_the_best_view_of_that_person(log_path, later_faces, expected_channel):
    faces = [{"crop": make_crop(2, 0)}, {"person": 1}, *later_faces]
    run_stage(*(make_frame(t, make_face(**face)) for t, face in enumerate(faces)), path=log_path)
    with VisitLog(log_path) as visit_log:
        jpeg = np.frombuffer(visit_log.read_snapshot_jpeg(1), np.uint8)
    assert cv2.imdecode(jpeg, cv2.IMREAD_COLOR).mean((0, 1)).argmax() == expected_channel


def test_log_keeps_an_open_visit_when_the_process_is_killed(log_path):
    script = (
        "import os, sys\n"
        "from tests.stages.test_visits import *\n"
        "from streamface.people import visit_log_writer\n"
        "visit_log_writer.WRITE_INTERVAL_S = 0\n"
        "stage = open_stage(VisitsStage, path=sys.argv[1])\n"
        "for t in (0, 7): stage.process(make_frame(t, make_face(person=1)))\n"
        "os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, log_path]).returncode == 9
    run_stage(make_frame(100, make_face(person=1)), path=log_path)
    with VisitLog(log_path) as visit_log:
        assert [visit[-2:] for visit in visit_log.list_visits()] == [(0, 7), (100, 100)]
