import os
import subprocess
import sys

import pytest

import streamface
from streamface.errors import UsageError
from streamface.events.schema import PoseEvent, to_dict
from tests.support.graph import (
    find_workers,
    make_plugin_table,
    strip_varying_fields,
    write_pipeline,
    write_test_pattern_clip,
)

CAMERA = "lavfi:testsrc=size=160x120:rate=30"


@pytest.fixture
def pipeline(tmp_path):
    return write_pipeline(tmp_path / "light.toml")


def test_analyze_yields_typed_events_in_order_and_applies_options(tmp_path, pipeline):
    clip = write_test_pattern_clip(tmp_path / "clip.mp4")
    events = list(streamface.analyze(clip, pipeline=pipeline, options={"capture.end_s": 0.5}))
    assert [event.frame for event in events if isinstance(event, PoseEvent)] == list(range(15))
    assert (events[0].state, events[-1].state) == ("online", "ended")


def test_analyze_raises_usage_errors_before_iteration(tmp_path):
    clip = write_test_pattern_clip(tmp_path / "clip.mp4")
    with pytest.raises(streamface.StreamfaceError, match="no file"):
        streamface.analyze(tmp_path / "absent.mp4")
    with pytest.raises(UsageError, match="no option 'fov'"):
        streamface.analyze(clip, options={"pose.fov": 1})
    with pytest.raises(UsageError, match="also an input"):
        streamface.analyze(clip, options={"video.path": clip})


def test_analyze_raises_for_invalid_file_after_all_events(tmp_path, pipeline):
    (tmp_path / "bad.mp4").write_text("not a video")
    write_test_pattern_clip(tmp_path / "good.mp4")
    events = []
    with pytest.raises(streamface.StreamfaceError, match=r"bad\.mp4"):
        events.extend(streamface.analyze(tmp_path, pipeline=pipeline))
    assert sum(isinstance(event, PoseEvent) for event in events) == 30


def test_analyze_redacts_password_in_error(tmp_path):
    pipeline = write_pipeline(
        tmp_path / "p.toml", fault=make_plugin_table("FaultInjector", fault="raise")
    )
    with pytest.raises(streamface.StreamfaceError, match="cannot read rtsp:") as raised:
        list(streamface.analyze(write_test_pattern_clip(tmp_path / "clip.mp4"), pipeline=pipeline))
    assert "hunter2" not in str(raised.value)


def test_analyze_stops_workers_when_iterator_is_discarded(pipeline):
    for event in streamface.analyze(CAMERA, pipeline=pipeline):
        if isinstance(event, PoseEvent):
            assert set(find_workers()) == {"capture", "faces"}
            break
    assert not find_workers()


def test_analyze_cleans_up_when_script_without_main_guard_exits_early(
    tmp_path, tmp_path_factory, pipeline
):
    script = tmp_path / "script.py"
    script.write_text(
        "import streamface\n"
        f"events = streamface.analyze({CAMERA!r}, pipeline={str(pipeline)!r})\n"
        "print(next(events).state)\n"
    )
    temporary_directory = tmp_path_factory.mktemp("t")
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    process = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=60, env=environment
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "online\n", "")
    assert not list(temporary_directory.iterdir())


@pytest.mark.system
def test_analyze_events_are_independent_of_builtin_placement():
    from streamface import demo

    def collect_events(pipeline):
        events = streamface.analyze(demo.CLIP_PATH, pipeline=pipeline, options={"capture.end_s": 3})
        return strip_varying_fields(map(to_dict, events))

    expected = collect_events("single")
    assert any(event.get("faces") for event in expected)
    assert collect_events("default") == expected
    assert collect_events("per-stage") == expected
