import base64
import re

import cv2
import numpy as np
import pytest

from streamface.graph.stage import Context
from streamface.imaging.image_buffer import ImageBuffer
from streamface.stages.sinks.report import ReportStage
from streamface.web import source_summary
from streamface.web.report import format_time
from tests.support.events import FrameFactory, make_face, open_stage, process_and_close


@pytest.fixture
def export_report(tmp_path):
    def write_and_read_report(factory, frames, reason=None):
        path = tmp_path / "report.html"
        stage = open_stage(ReportStage, (factory.source,), provided={"names"}, path=str(path))
        process_and_close(stage, *frames, factory.make_status("ended", reason))
        return path.read_text("utf-8")

    return write_and_read_report


def test_report_groups_tracks_by_name_and_applies_late_name_to_whole_track(export_report):
    factory = FrameFactory()
    frames = [
        factory.make_frame(make_face(1, name="Ada" if index > 10 else None)) for index in range(26)
    ]
    frames += [factory.make_frame(make_face(2)) for _ in range(49)]
    frames += [factory.make_frame(make_face(3, name="Ada")) for _ in range(26)]
    html = export_report(factory, frames)
    assert re.findall(r'<h3 class="name">(.*?)<', html) == ["Ada", "Face 2"]
    spans = re.findall(r"left: ([\d.]+)%; right: ([\d.]+)%", html)
    assert np.array(spans, float).tolist() == [[0, 75], [75, 0], [26, 26]]


@pytest.mark.parametrize(
    ("name_runs", "titles", "spans"),
    [
        ([("Ada", 76), (None, 25)], ["Ada", "Face 1"], [[0, 25], [76, 0]]),
        ([("Ada", 51), (None, 5), ("Bo", 45)], ["Ada", "Bo"], [[0, 50], [51, 0]]),
        ([("Ada", 51), ("Bo", 50)], ["Ada", "Bo"], [[0, 50], [51, 0]]),
        ([("Ada", 51), (None, 5), ("Ada", 45)], ["Ada"], [[0, 0]]),
    ],
)
def test_report_splits_track_when_its_name_changes(export_report, name_runs, titles, spans):
    factory = FrameFactory()
    html = export_report(
        factory,
        [
            factory.make_frame(make_face(name=name))
            for name, count in name_runs
            for _ in range(count)
        ],
    )
    assert re.findall(r'<h3 class="name">(.*?)<', html) == titles
    assert np.array(re.findall(r"left: ([\d.]+)%; right: ([\d.]+)%", html), float).tolist() == spans


def test_report_groups_by_person_id_and_backfills_only_to_a_cut(export_report):
    factory = FrameFactory()
    faces = [make_face(1)] * 25 + [make_face(1, appearance_changed=True)] + [make_face(1)] * 9
    faces += [make_face(1, person=7)] * 16 + [make_face(2, person=8)] * 24
    faces += [make_face(3)] * 5 + [make_face(3, person=7)] * 21
    html = export_report(factory, [factory.make_frame(face) for face in faces])
    assert re.findall(r'<h3 class="name">(.*?)<', html) == ["Face 1", "Person 7", "Person 8"]
    spans = np.array(re.findall(r"left: ([\d.]+)%; right: ([\d.]+)%", html), float)
    assert spans.tolist() == [[0, 76], [25, 50], [75, 0], [51, 26]]


@pytest.mark.parametrize("live", [False, True])
def test_report_marks_interrupted_file_but_not_camera_as_incomplete(export_report, live):
    factory = FrameFactory(live=live)
    assert ("Incomplete" in export_report(factory, [factory.make_frame()], "interrupted")) != live


def test_restarted_live_report_keeps_previous_file(tmp_path):
    (path := tmp_path / "report.html").write_text("earlier")
    stage = ReportStage(Context(sources=("door",), live=True, restarts=1), path=str(path))
    stage.open()
    factory = FrameFactory(live=True)
    process_and_close(stage, factory.make_frame(), factory.make_status("ended"))
    assert path.read_text() == "earlier"
    html = next(tmp_path.glob("report.*.html")).read_text("utf-8")
    assert html.startswith("<!doctype html>") and "worker was restarted" in html


def test_report_thumbnail_is_most_frontal_view(export_report):
    factory, frames = FrameFactory(), []
    for yaw, colour in [(60, (255, 0, 0)), (0, (0, 0, 255)), (40, (0, 255, 0))]:
        factory.image = ImageBuffer.from_array(np.full((240, 320, 3), colour, np.uint8))
        frames.append(factory.make_frame(make_face(yaw=yaw)))
    (encoded_jpeg,) = re.findall(r'base64,([^"]+)"', export_report(factory, frames))
    pixels = cv2.imdecode(np.frombuffer(base64.b64decode(encoded_jpeg), np.uint8), cv2.IMREAD_COLOR)
    np.testing.assert_allclose(pixels.mean((0, 1)), [0, 0, 255], atol=3)


def test_report_plots_positive_angle_upward_with_gap_for_lost_track(export_report):
    factory = FrameFactory()
    frames = [
        factory.make_frame(*([] if 5 < index < 45 else [make_face(pitch=15.0)]))
        for index in range(50)
    ]
    (path,) = re.findall(r'<path class="pitch" d="(.*?)"', export_report(factory, frames))
    assert path.count("M") == 2 and set(re.findall(r" ([\d.]+)", path)) == {"0.0"}


def test_report_escapes_user_text_and_loads_no_external_resource(export_report):
    markup = '"><script>alert(1)</script>'
    factory = FrameFactory(markup.replace("/", ""))
    html = export_report(
        factory, [factory.make_frame(make_face(name=markup), file=markup)], reason=markup
    )
    assert "<script" not in html and "&lt;script&gt;alert(1)" in html
    assert not re.search(r'(src|href)="(?!data:|#)|url\(|@import', html)


def test_report_states_that_no_face_was_found(export_report):
    factory = FrameFactory()
    assert "No face was found" in export_report(factory, [factory.make_frame()])


def test_report_limits_tracks_and_samples_and_states_the_limit(export_report, monkeypatch):
    monkeypatch.setattr(source_summary, "MAX_TRACKS", 1)
    monkeypatch.setattr(source_summary, "MAX_SAMPLES", 20)
    factory = FrameFactory()
    frames = [
        factory.make_frame(make_face(1, yaw=80.0 if index == 77 else 0.0), make_face(2))
        for index in range(300)
    ]
    html = export_report(factory, frames)
    assert 10 <= re.search(r'<path class="yaw" d="(.*?)"', html)[1].count("L") <= 20
    assert "0° to 80°" in html and "Only the first 1 tracks" in html


def test_report_writes_one_file_per_source(tmp_path):
    stage = open_stage(ReportStage, ("a", "b", "bad"), path=str(tmp_path / "{source}.html"))
    first_factory, second_factory = FrameFactory("a"), FrameFactory("b")
    frames = [
        first_factory.make_frame(make_face(name="Ada")),
        second_factory.make_frame(make_face(name="Bo")),
        first_factory.make_status("ended"),
        second_factory.make_status("ended"),
    ]
    process_and_close(stage, *frames, FrameFactory("bad").make_status("failed", "not a video"))
    names_by_file = {
        path.name: re.findall(r"<h3.*>(\w+)<", path.read_text("utf-8"))
        for path in tmp_path.iterdir()
    }
    assert names_by_file == {"a.html": ["Ada"], "b.html": ["Bo"]}


def test_format_time_carries_into_minutes_and_hours():
    assert [format_time(59.96, True), format_time(3725), format_time(0.4, True)] == [
        "1:00.0",
        "1:02:05",
        "0:00.4",
    ]
