import json

import pytest

from streamface.events.schema import to_dict
from streamface.stages.sinks.jsonl import JsonlStage
from tests.support.events import (
    FrameFactory,
    make_face,
    open_stage,
    process_and_close,
    process_frames,
)


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def make_recording(source):
    factory = FrameFactory(source)
    return [
        factory.make_status("online"),
        factory.make_frame(make_face(name="Zoë\n")),
        factory.make_status("ended"),
    ]


def test_jsonl_writes_one_file_per_source(tmp_path):
    records = {source: make_recording(source) for source in ("a", "b")}
    stage = open_stage(JsonlStage, ("a", "b"), path=str(tmp_path / "{source}.jsonl"))
    process_and_close(stage, *records["a"], *records["b"])
    for source, frames in records.items():
        actual = parse_lines((tmp_path / f"{source}.jsonl").read_text("utf-8"))
        assert actual == [to_dict(event) for frame in frames for event in frame.events]


def test_jsonl_writes_dash_to_standard_output(capfd):
    process_and_close(open_stage(JsonlStage, path="-"), *make_recording("door"))
    assert parse_lines(capfd.readouterr().out)[1]["faces"][0]["name"] == "Zoë\n"


def test_jsonl_flushes_live_output_after_each_frame(tmp_path):
    stage = open_stage(JsonlStage, live=True, path=str(tmp_path / "events.jsonl"))
    process_frames(stage, FrameFactory(live=True).make_frame())
    assert parse_lines((tmp_path / "events.jsonl").read_text())[0]["frame"] == 0
    stage.close()


def test_jsonl_keeps_previous_file_after_failed_run(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text("earlier")
    process_and_close(
        open_stage(JsonlStage, path=str(path)), FrameFactory().make_status("failed", "not a video")
    )
    assert path.read_text() == "earlier"


def test_restarted_live_log_is_appended_to(tmp_path):
    path = tmp_path / "events.jsonl"
    for _ in range(2):
        process_and_close(
            open_stage(JsonlStage, live=True, path=str(path)), *make_recording("door")
        )
    assert [event["frame"] for event in parse_lines(path.read_text()) if "faces" in event] == [0, 0]
    assert list(tmp_path.iterdir()) == [path]


def test_concurrent_live_runs_write_separate_logs(tmp_path):
    stages = [
        open_stage(JsonlStage, live=True, path=str(tmp_path / "events.jsonl")) for _ in range(2)
    ]
    for frame in make_recording("door"):
        for stage in stages:
            process_frames(stage, frame)
    for stage in stages:
        stage.close()
    first_log, second_log = (path.read_text() for path in tmp_path.iterdir())
    assert first_log == second_log and '"ended"' in first_log


@pytest.mark.parametrize(
    "content", ['{"type":"note"}\n', '{"type":"pose","v":1,"source":"door","se']
)
def test_live_log_is_not_appended_to_a_foreign_or_truncated_file(tmp_path, content):
    (path := tmp_path / "events.jsonl").write_text(content)
    process_and_close(open_stage(JsonlStage, live=True, path=str(path)), *make_recording("door"))
    assert path.read_text() == content
    assert parse_lines(next(tmp_path.glob("events.*.jsonl")).read_text())[-1]["state"] == "ended"
