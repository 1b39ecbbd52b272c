import csv
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamface.frame import Face
from streamface.stages.sinks.csv import CsvStage
from tests.support.events import (
    FrameFactory,
    make_face,
    make_identity,
    open_stage,
    process_and_close,
    process_frames,
)


@pytest.fixture
def export_rows(tmp_path):
    def write_and_read_rows(*faces_by_frame, source="door", **fields):
        factory, path = FrameFactory(source), tmp_path / "table.csv"
        frames = [factory.make_frame(*faces, **fields) for faces in faces_by_frame]
        process_and_close(
            open_stage(CsvStage, (source,), path=str(path)), *frames, factory.make_status("ended")
        )
        with path.open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        assert header[:6] == ["frame", "face_id", "timestamp", "confidence", "success", "pose_Tx"]
        return [dict(zip(header, row, strict=True)) for row in rows]

    return write_and_read_rows


def read_angles_deg(row):
    return np.degrees([float(row[f"pose_R{axis}"]) for axis in "xyz"])


def test_csv_has_one_row_per_face_and_one_per_empty_frame(export_rows):
    face = make_face(4, position=(10, -20, 600))
    rows = export_rows([face, make_face(7)], [])
    columns = ("frame", "face_id", "timestamp", "success")
    assert [[float(row[name]) for name in columns] for row in rows] == [
        [1, 4, 0, 1],
        [1, 7, 0, 1],
        [2, 0, 0.04, 0],
    ]
    assert [float(rows[0][f"pose_T{axis}"]) for axis in "xyz"] == [10, -20, 600]
    points = [[float(rows[0][f"{axis}_{index}"]) for axis in "xy"] for index in range(68)]
    np.testing.assert_allclose(points, face.landmarks, atol=0.005)


def test_csv_of_source_without_frames_has_only_header(export_rows):
    assert export_rows() == []


@pytest.mark.parametrize(
    ("angle", "expected"), [("yaw", [0, 20, 0]), ("pitch", [-20, 0, 0]), ("roll", [0, 0, 20])]
)
def test_csv_angle_signs_follow_openface(export_rows, angle, expected):
    (row,) = export_rows([make_face(**{angle: 20.0})])
    np.testing.assert_allclose(read_angles_deg(row), expected, atol=0.01)


def test_csv_angles_compose_in_openface_order(export_rows):
    poses = np.random.default_rng(0).uniform(-70, 70, (50, 3))
    rows = export_rows([make_face(yaw=yaw, pitch=pitch, roll=roll) for yaw, pitch, roll in poses])
    actual = Rotation.from_euler("XYZ", [read_angles_deg(row) for row in rows], degrees=True)
    expected = Rotation.from_euler("YXZ", poses * [1, -1, 1], degrees=True)
    assert np.degrees((actual.inv() * expected).magnitude()).max() < 0.01


def test_csv_rotation_is_relative_to_camera_axis(export_rows):
    (row,) = export_rows([make_face(position=(600, 0, 600))])
    np.testing.assert_allclose(read_angles_deg(row), [0, 45, 0], atol=0.01)
    assert float(row["yaw"]) == 0


def test_csv_leaves_missing_values_empty(export_rows):
    (row,) = export_rows([Face(box=(0, 0, 9, 9), score=0.5)])
    assert [row[name] for name in ("confidence", "pose_Rx", "x_0", "yaw")] == ["0.5", "", "", ""]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1", "\r1"])
def test_csv_escapes_formula_prefixes(export_rows, text):
    (row,) = export_rows([make_face(name=text)], source=text, file=text)
    assert row["name"] == row["source"] == row["file"] == f"'{text}"


@pytest.mark.parametrize("name", ['Zoë "Z", null', "two\nlines", "O'Brien-Ng"])
def test_csv_preserves_names_with_special_characters(export_rows, name):
    assert export_rows([make_face(name=name)])[0]["name"] == name


def read_decisions(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [row["name"] + row["person"] for row in csv.DictReader(file)]


def make_coded_frame(factory, code):
    """A letter is a name, a digit a person id, `|` a cut and `?` a stranger decision."""
    face = make_face(
        name=next(filter(str.isalpha, code), None),
        person=next(map(int, filter(str.isdigit, code)), None),
        appearance_changed="|" in code,
    )
    return factory.make_frame(face, emit=[make_identity(1, None)] if "?" in code else [])


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("- - A A", "A A A A"),
        ("- A A1", "A1 A1 A1"),
        ("- - | - B2", "- - B2 B2 B2"),
        ("A1 | - B2", "A1 B2 B2 B2"),
        ("A1 - - A1", "A1 A1 A1 A1"),
        ("A1 | - | A1", "A1 - - A1 A1"),
        ("A - ? -", "A - - -"),
        ("- ? - B", "- - - B"),
        ("- ?1 1 A1", "A1 A1 A1 A1"),
        ("- ?1 1 A2", "1 1 1 A2"),
    ],
)
def test_csv_backfills_decisions_to_the_last_possible_change_of_person(tmp_path, codes, expected):
    factory, path = FrameFactory(), tmp_path / "table.csv"
    provided = {"names", "people"} if any(map(str.isdigit, codes)) else {"names"}
    frames = [make_coded_frame(factory, code) for code in codes.split()]
    stage = open_stage(CsvStage, provided=provided, path=str(path))
    process_and_close(stage, *frames, factory.make_status("ended"))
    assert [decision or "-" for decision in read_decisions(path)] == expected.split()
    assert frames[0].events[-1].faces[0].name == frames[0].faces[0].name


def test_csv_of_live_source_is_written_at_once_without_backfill(tmp_path):
    factory, path = FrameFactory(live=True), tmp_path / "table.csv"
    stage = open_stage(CsvStage, live=True, provided={"names"}, path=str(path))
    process_frames(stage, make_coded_frame(factory, "-"), make_coded_frame(factory, "A"))
    assert read_decisions(path) == ["", "A"]
    stage.close()


def test_csv_of_failed_run_keeps_spooled_rows(tmp_path):
    stage = open_stage(CsvStage, provided={"names"}, path=str(tmp_path / "table.csv"))
    stage.run_failed = True
    process_and_close(stage, FrameFactory().make_frame(make_face(1), make_face(2, name="B")))
    assert read_decisions(tmp_path / "table.failed.csv") == ["", "B"]


def test_csv_backfill_spools_undecided_rows_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("streamface.exporters.backfill._MEMORY_LIMIT_BYTES", 10_000)
    factory, path = FrameFactory(), tmp_path / "table.csv"
    stage = open_stage(CsvStage, provided={"names"}, path=str(path))
    frames = [factory.make_frame(make_face(1), make_face(2, name="B")) for _ in range(600)]
    tracemalloc.start()
    process_frames(stage, *frames, factory.make_frame(), make_coded_frame(factory, "A"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    process_and_close(stage, factory.make_status("ended"))
    assert read_decisions(path) == ["A", "B"] * 600 + ["", "A"]
    assert peak_bytes < path.stat().st_size / 2
    assert list(tmp_path.iterdir()) == [path]
