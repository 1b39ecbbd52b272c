"""Overwrite protection and failure cleanup for the outputs of `run` and `analyze`."""

import os
import signal
from pathlib import Path

import pytest

from streamface import analyze
from streamface.errors import UsageError
from streamface.graph.planning.pipeline import load_pipeline
from streamface.graph.planning.plan import plan_pipeline
from streamface.graph.planning.plan_paths import list_input_paths, list_outputs
from streamface.media.sources import Source
from tests.support.graph import (
    filter_events,
    find_workers,
    has_exited,
    make_plugin_table,
    read_events,
    run_cli,
    start_cli,
    write_pipeline,
    write_test_pattern_clip,
)
from tests.support.waiting import wait_until

CAMERA = "camera=lavfi:testsrc=size=160x120:rate=30"
OUTPUTS = {
    "jsonl.path": "out.jsonl",
    "csv.path": "out.csv",
    "video.path": "out.mp4",
    "report.path": "out.html",
    "custom.table": "out.txt",
}
PLUGIN = """
from pathlib import Path
from typing import Annotated

import streamface

class Table(streamface.Stage):
    table: Annotated[Path | None, streamface.OUTPUT_PATH] = None
    labels: Annotated[list[str], streamface.INPUT_PATH] = []

    def enabled(self):
        return bool(self.table)

    def close(self):
        self.table.write_text(self.context.source)
"""
BUILTIN_OUTPUTS = [f"--set={key}={path}" for key, path in OUTPUTS.items() if key != "custom.table"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_test_pattern_clip(Path("clip.mp4"))
    Path("custom.py").write_text(PLUGIN)
    write_pipeline(Path("light.toml"), custom={"use": "custom.py:Table"})


def run_analysis(source, options, **arguments):
    return list(analyze(source, pipeline=["single", "light.toml"], options=options, **arguments))


def read_outputs():
    return {path.name: path.read_bytes() for path in Path().glob("out.*")}


@pytest.mark.parametrize(("key", "name"), OUTPUTS.items())
def test_unregistered_file_is_replaced_only_with_overwrite(key, name):
    Path(name).write_text("notes")
    with pytest.raises(UsageError, match="--overwrite"):
        run_analysis("clip.mp4", {key: name})
    assert read_outputs() == {name: b"notes"}
    run_analysis("clip.mp4", {key: name}, overwrite=True)
    assert list(read_outputs()) == [name] and read_outputs()[name] != b"notes"


def test_results_of_a_recording_are_replaced_without_overwrite():
    run_analysis("first=clip.mp4", OUTPUTS | {"capture.end_s": 0.5})
    first_outputs = read_outputs()
    run_analysis("second=clip.mp4", OUTPUTS)
    assert sorted(read_outputs()) == sorted(OUTPUTS.values())
    assert not first_outputs.items() & read_outputs().items()


@pytest.mark.parametrize("option", ["--csv", "--events", "--out"])
def test_output_option_followed_by_a_glob_preserves_the_recording(option):
    recording = write_test_pattern_clip(Path("a.mp4")).read_bytes()
    assert run_cli("run", "--pipeline=light.toml", option, "a.mp4", "clip.mp4").returncode == 2
    assert Path("a.mp4").read_bytes() == recording


def test_live_results_survive_a_restart_and_a_run_on_a_recording():
    options = OUTPUTS | {"capture.end_s": 0.3}
    run_analysis(CAMERA, options)
    first_outputs = read_outputs()
    run_analysis(CAMERA, options, overwrite=True)
    for key, name in OUTPUTS.items():
        with pytest.raises(UsageError, match="--overwrite"):
            run_analysis("clip.mp4", {key: name})
    outputs = read_outputs()
    assert outputs["out.jsonl"].startswith(first_outputs.pop("out.jsonl"))
    assert len(filter_events(read_events(Path("out.jsonl")), "stream", state="ended")) == 2
    assert first_outputs.items() <= outputs.items()
    assert len(outputs) == 2 * len(OUTPUTS) - 1


def test_plan_lists_the_paths_of_a_plugin():
    options = {"custom.table": "{source}.txt", "b.custom.labels": ["x", "y"]}
    plan = plan_pipeline(
        load_pipeline("light.toml", options),
        [Source("a", "", "video"), Source("b", "", "camera")],
    )
    outputs = [(output.path.name, output.live) for output in list_outputs(plan)]
    assert outputs == [("a.txt", False), ("b.txt", True)]
    assert {"x", "y", "custom.py"} <= {path.name for path in list_input_paths(plan)}


def test_input_of_a_plugin_is_never_replaced():
    Path("labels.csv").write_text("notes")
    with pytest.raises(UsageError, match="also an input"):
        options = {"custom.table": "t", "custom.labels": ["labels.csv"], "csv.path": "labels.csv"}
        run_analysis("clip.mp4", options, overwrite=True)


@pytest.mark.parametrize(("key", "name"), OUTPUTS.items())
def test_unknown_placeholder_is_rejected_in_every_output(key, name):
    with pytest.raises(UsageError, match=r"unknown placeholder \{track\}"):
        run_analysis("clip.mp4", {key: "{source}_{track}_" + name})


@pytest.mark.parametrize("names", [("blur", "yunet"), ("yunet", "blur")])
def test_repeated_pipeline_option_applies_both(names):
    result = run_cli("graph", *(f"--pipeline={name}" for name in names), "--dot")
    assert '"video"' in result.stdout
    stages = load_pipeline(names).stages
    assert (stages["detect"]["use"], stages["overlay"]["style"]) == ("yunet", "blur")


def test_later_pipeline_overrides_only_its_own_keys():
    stages = load_pipeline(["single", "blur-strangers", "csv"]).stages
    assert (stages["track"]["worker"], stages["overlay"]["style"]) == ("main", "blur-strangers")
    assert load_pipeline(["blur-strangers", "blur"]).stages["overlay"]["style"] == "blur"


def start_slow_run(**options):
    write_test_pattern_clip(Path("long.mp4"), frame_count=600)
    write_pipeline(
        Path("slow.toml"), slow=make_plugin_table("CallRecorder", path="log", delay_s=0.05)
    )
    return start_cli("run", "long.mp4", "--pipeline=slow.toml", *BUILTIN_OUTPUTS, **options)


def wait_for_partial_outputs():
    wait_until(lambda: len(list(Path().glob(".*.partial.*"))) == 3)


@pytest.mark.system
@pytest.mark.parametrize("target", ["supervisor", "capture", "pictures"])
def test_sigkill_leaves_no_output_under_its_final_name(target):
    with start_slow_run() as run:
        wait_for_partial_outputs()
        children = find_workers(run.pid)
        children.get(target, run).kill()
        assert run.wait(60) != 0
    wait_until(lambda: all(map(has_exited, children.values())))
    assert not read_outputs().keys() & OUTPUTS.values()


@pytest.mark.system
def test_duplicate_signal_counts_once():
    with start_slow_run(process_group=0) as run:
        wait_for_partial_outputs()
        run.terminate()
        os.killpg(run.pid, signal.SIGTERM)
        assert run.wait(60) == 128 + signal.SIGTERM
    assert sorted(read_outputs()) == ["out.csv", "out.html", "out.jsonl", "out.mp4"]


@pytest.mark.system
@pytest.mark.parametrize("output", BUILTIN_OUTPUTS)
def test_full_disk_leaves_no_output_under_its_final_name(find_program, output):
    os.mkdir("disk")
    script = 'mount -t tmpfs -o size=4k none disk && "$@"; ls disk > listing'
    prefix = [find_program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    arguments = ["clip.mp4", "--pipeline=light.toml", output.replace("=out", "=disk/out")]
    with start_cli("run", *arguments, prefix=prefix) as run:
        assert "No space left" in run.communicate(timeout=120)[1]
    assert Path("listing").read_text().startswith("out.failed.")
