import subprocess
import sys

import msgspec
import pytest

from streamface.errors import UsageError
from streamface.graph.planning.pipeline import list_builtin_pipelines, load_pipeline
from streamface.graph.planning.plan import Plan, plan_pipeline
from streamface.media.sources import Source

PLUGIN_CODE = """
import streamface

class Away(streamface.Stage):
    needs = {"pose"}
    provides = {"looking_away"}
    limit_deg: float = 30.0

class Nod(Away):
    emits = {"nod"}

class NodSink(Nod):
    needs = {"events"}

class Reserved(Away):
    emits = {"stats"}

class StringEmits(Away):
    emits = "nod"
"""
AWAY_TABLE = '[stages.away]\nuse = "away.py:Away"\n'
VIDEO_SOURCE = Source("a", "a.mp4", "video")


@pytest.fixture
def plan_toml(tmp_path):
    """Plans the default pipeline, extended by `text`, for the sources `a` and `b`."""

    def build_plan(text="", kind="video", options=None, encoding="utf-8"):
        (tmp_path / "away.py").write_text(PLUGIN_CODE)
        path = tmp_path / "custom.toml"
        path.write_bytes(('extends = "default"\n' + text).encode(encoding))
        sources = [Source(name, "", kind) for name in ("a", "b")]
        return plan_pipeline(load_pipeline(path, options), sources)

    return build_plan


def get_placements(plan):
    return [(segment.worker, [step.name for step in segment.steps]) for segment in plan.segments]


def get_workers(plan):
    return [segment.worker for segment in plan.segments]


def test_default_plan_omits_unneeded_stages(plan_toml):
    assert get_placements(plan_toml(kind="camera")) == [
        ("capture", ["capture"]),
        ("faces", ["detect", "track", "pose"]),
        ("main", ["events", "publish"]),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ["capture", "main"]),
        (AWAY_TABLE + 'worker = "faces"', ["capture", "main"]),
        ('stages.pose.worker = "angles"', ["capture", "angles", "main"]),
        ("workers.faces.replicas = 2", ["capture", "faces", "main"]),
        ('workers.faces.on_videos = "faces"', ["capture", "faces", "main"]),
    ],
)
def test_plan_analyses_videos_in_capture_worker_unless_overridden(plan_toml, text, expected):
    assert get_workers(plan_toml(text)) == expected


def test_plan_keeps_capture_worker_separate_for_images():
    plan = plan_pipeline(load_pipeline(), [VIDEO_SOURCE, Source("b", "", "images")])
    assert get_workers(plan) == ["capture", "faces", "main"]


def test_plan_adds_overlay_and_forwards_images_for_video_output(plan_toml):
    default_segments = plan_toml(kind="camera").segments
    assert [segment.downstream_inputs for segment in default_segments] == [{"gray"}, set(), set()]
    plan = plan_toml(kind="camera", options={"video.path": "{source}.mp4"})
    assert get_placements(plan)[-1] == ("pictures", ["overlay", "video"])
    forwards_image = ["image" in segment.downstream_inputs for segment in plan.segments]
    assert forwards_image == [True, True, True, False]


@pytest.mark.parametrize("name", list_builtin_pipelines())
def test_builtin_pipeline_plan_starts_with_capture_and_round_trips_as_msgpack(name):
    plan = plan_pipeline(load_pipeline(name), [VIDEO_SOURCE])
    assert plan.steps[0].name == "capture"
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(plan), type=Plan) == plan


def test_single_plan_has_one_worker_and_per_stage_plan_has_one_per_stage():
    options = {"video.path": "out.mp4", "jsonl.path": "-", "report.path": "r.html"}
    assert get_workers(plan_pipeline(load_pipeline("single", options), [VIDEO_SOURCE])) == ["main"]
    plan = plan_pipeline(load_pipeline("per-stage", options), [VIDEO_SOURCE])
    assert {len(segment.steps) for segment in plan.segments if segment.worker != "main"} == {1}


@pytest.mark.parametrize(
    ("setting", "segment_index", "expected"),
    [
        ("", 1, ("faces", ["detect", "track", "pose", "away"])),
        ('worker = "w"', 2, ("w", ["away"])),
        ("side_branch = true", 3, ("pictures", ["away"])),
        ("use = 'away.py:Nod'", 1, ("faces", ["detect", "track", "pose", "away"])),
    ],
)
def test_plan_assigns_plugin_to_worker(plan_toml, setting, segment_index, expected):
    table = "[stages.away]\n" if setting.startswith("use") else AWAY_TABLE
    assert get_placements(plan_toml(table + setting, "camera"))[segment_index] == expected


def test_plan_is_unchanged_by_byte_order_mark_and_crlf(plan_toml):
    text = AWAY_TABLE + "limit_deg = 25\n"
    assert plan_toml(text.replace("\n", "\r\n"), encoding="utf-8-sig") == plan_toml(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[stages.trak]", "no stage 'trak'. Did you mean 'track'"),
        ("[stages.pose]\nfov = 90", "no option 'fov'"),
        ("[stages.pose]\nfov_deg = 'wide'", "'wide' for pose.fov_deg"),
        ("[stages.pose]\nworker = 3", "pose.worker"),
        ("[stages.track]\nenabled = false", "'pose' needs 'landmarks', but 'track' is off"),
        ("[stages.capture]\nenabled = false", "no stage that reads the source"),
        ("[stages.events]\nside_branch = true", "'events' cannot be on a side branch"),
        ("[stages.x]\nuse = 'absent.py:X'", "No such file"),
        ("[stages.x]\nuse = 'absent:X'", "No module named 'absent'"),
        ("[stages.x]\nuse = 'away.py:Gone'", "no subclass of streamface.Stage named 'Gone'"),
        ("[stage.pose]", "unknown key 'stage'. Did you mean 'stages'"),
        ("[[stages]]", r"as a table: \[stages.NAME\]"),
        ("[stages.pose\n", r"not valid TOML.*line 2"),
        ('stages.jsonl.path = "C:\\Users\\e.jsonl"', "single quotes"),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("#" * 2_000_000, "over 1 MB"),
        ("[workers.face]\nreplicas = 2", "No stage is placed in the worker 'face'"),
        ("[workers.faces]\nreplicas = 0", "replicas"),
        ("[workers.main]\nreplicas = 2", "run's own process"),
        ("[workers.faces]\naddress = 'tcp://127.0.0.1:1'", "needs `key`"),
        ("stages.publish.worker = 'w'\nworkers.w.replicas = 2", "cannot have replicas"),
        ("[sources.c]\npose.fov_deg = 90", "no source has that name"),
        ("[sources.a]\nposes.fov_deg = 90", "Did you mean 'pose'"),
        ("[sources.b]\npose.fov_deg = -1", "pose.fov_deg"),
        ("[sources.a]\njsonl.path = 'a'", "cannot differ by source"),
        ("[sources.a]\nurl = 'rtsp://x'", "takes `location`"),
        ("[stages.x]\nuse = 'away.py:Nod'\nside_branch = true", "'x' emits 'nod', but runs after"),
        ("[stages.x]\nuse = 'away.py:NodSink'", "'x' emits 'nod', but runs after"),
        ("[stages.x]\nuse = 'away.py:Reserved'", "'stats' in `emits`, which is a built-in"),
        ("[stages.x]\nuse = 'away.py:StringEmits'", "`emits` must be a set"),
    ],
    ids=lambda value: value[:30],
)
def test_plan_error_names_invalid_setting(plan_toml, text, message):
    with pytest.raises(UsageError, match=message):
        plan_toml(text)


PLAN_ALL_STAGES_SCRIPT = """
import sys
from streamface.graph.planning.pipeline import list_builtin_pipelines, load_pipeline
from streamface.graph.planning.plan import plan_pipeline
from streamface.graph.planning.registry import BUILTIN_STAGES
from streamface.media.sources import resolve_sources

options = {"aam.model": "a.npz", "recognize.gallery": "a.db", "jsonl.path": "-"}
planned_stages = set()
for source in ("0", sys.argv[1]):
    for name in list_builtin_pipelines():
        include, settings = ([], None) if name == "coarse-pose" else (["people"], options)
        pipeline = load_pipeline(name, settings, include=include)
        plan = plan_pipeline(pipeline, resolve_sources([source]))
        planned_stages |= {step.use for step in plan.steps}
print(sorted(BUILTIN_STAGES.keys() - planned_stages))
print(sorted({"av", "cv2", "numba", "onnxruntime"} & sys.modules.keys()))
"""


def test_planning_does_not_load_ffmpeg(tmp_path):
    (video_path := tmp_path / "clip.mp4").touch()
    command = [sys.executable, "-c", PLAN_ALL_STAGES_SCRIPT, video_path]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    unplanned_stages, loaded_libraries = result.stdout.splitlines()
    assert (unplanned_stages, loaded_libraries) == ("[]", "[]")
