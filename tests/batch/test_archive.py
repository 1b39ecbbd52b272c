import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from PIL import Image

from streamface.batch.inputs import BatchInputs
from streamface.errors import StreamfaceError
from tests.support.batch import (
    read_comparable_events,
    read_summary,
    run_batch,
    start_batch,
    wait_while_running,
)
from tests.support.clips import make_indexed_image, write_clip

PLUGIN = """
import os, pathlib, time
import streamface

class BatchFaultInjector(streamface.Stage):
    def process(self, frame):
        if frame.source == "crash":
            os._exit(9)
        if frame.source == "slow" and frame.index == 1:
            pathlib.Path("reached").touch()
            time.sleep(300)
"""
# Without face stages, workers start quickly.
PIPELINE = """
[stages]
capture = {}
fault.use = "fault.py:BatchFaultInjector"
events = {}
"""


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fault.py").write_text(PLUGIN)
    (tmp_path / "p.toml").write_text(PIPELINE)
    (tmp_path / "in/day [1]").mkdir(parents=True)
    write_clip("in/a.mp4", 3)
    write_clip("in/day [1]/a.MKV", 4)
    return tmp_path / "in"


def run_test_batch(*arguments):
    return run_batch(*arguments, "--pipeline", "p.toml", "-o", "out", "-j", 1)


def count_pose_events(path):
    return sum(event["type"] == "pose" for event in read_comparable_events(path))


def test_batch_inputs_expands_directories_and_glob_patterns(archive):
    Image.fromarray(make_indexed_image(1)).save("in/1.png")
    (archive / "out").mkdir()
    write_clip("in/out/a.overlay.mp4", 1)
    (archive / "broken.mp4").symlink_to("gone.mp4")

    def list_result_names(*arguments):
        recordings = BatchInputs(arguments, archive / "out").recordings
        return sorted(name.as_posix() for name in recordings.values())

    assert list_result_names("in", "in/a.mp4") == ["a", "day [1]/a", "in"]
    assert list_result_names("in/**/*.[mM]*") == ["a", "day [1]/a"]
    assert list_result_names("in/day [1]") == ["a"]
    with pytest.raises(StreamfaceError, match="Found no videos"):
        list_result_names("in/*.avi")


def test_batch_continues_after_failures_and_resumes_only_pending_inputs(archive, tmp_path):
    output_directory = tmp_path / "out"
    write_clip("in/crash.mp4", 9)
    (archive / "0bad.mp4").write_text("no video")
    first_run = run_test_batch("in")
    assert first_run.returncode == 1
    assert "0bad.mp4" in first_run.stderr
    assert [
        (row["status"], row["frames"], row["events"]) for row in read_summary(output_directory)
    ] == [
        ("failed", "0", ""),
        ("done", "3", "a.jsonl"),
        ("failed", "0", ""),
        ("done", "4", os.path.join("day [1]", "a.jsonl")),
    ]
    assert sorted(path.name for path in output_directory.iterdir()) == [
        ".done",
        "a.jsonl",
        "day [1]",
        "summary.csv",
    ]

    original_inode = (output_directory / "a.jsonl").stat().st_ino
    os.remove("in/crash.mp4")
    write_clip("in/0bad.mp4", 2)
    write_clip("in/day [1]/a.MKV", 5)
    write_clip("in/a.avi", 6)
    assert run_test_batch("in").returncode == 0
    assert (output_directory / "a.jsonl").stat().st_ino == original_inode
    assert [
        count_pose_events(output_directory / row["events"])
        for row in read_summary(output_directory)
    ] == [2, 6, 3, 5]

    os.remove("in/a.avi")
    shutil.move("in", "moved")
    assert "0 done, 3 skipped" in run_test_batch("moved").stderr
    assert "3 done, 0 skipped" in run_test_batch("moved", "--set", "capture.end_s=0.03").stderr


def test_batch_reports_damaged_files_and_files_with_unknown_extensions(archive):
    shutil.move(write_clip("clip.mpg", 5, codec="mpeg2video"), "in/camcorder.X17")
    (archive / "notes.txt").write_text("Day one. " * 1000)
    (archive / "list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.mp4\n")
    (archive / "broken.mp4").symlink_to("gone.mp4")
    write_clip("in/cut.mkv", 200)
    os.truncate("in/cut.mkv", os.path.getsize("in/cut.mkv") // 2)
    for expected_totals in ("3 done, 0 skipped", "0 done, 3 skipped"):
        process = run_test_batch("in")
        assert process.returncode == 0
        assert f"{expected_totals} as up to date, 0 failed, 1 damaged, 3 ignored" in process.stderr
        rows = {Path(row["input"]).name: row for row in read_summary(Path("out"))}
        assert {name: row["status"] for name, row in rows.items()} == {
            **dict.fromkeys(["a.mp4", "a.MKV", "camcorder.X17"], "done"),
            **dict.fromkeys(["notes.txt", "list.m3u8", "broken.mp4"], "ignored"),
            "cut.mkv": "damaged",
        }
        assert rows["camcorder.X17"]["frames"] == "5"
        assert "truncated" in rows["cut.mkv"]["note"]


def test_batch_applies_repeated_pipelines_and_overwrite(archive):
    Path("end.toml").write_text("[stages.capture]\nend_s = 0.03")
    (archive / "a.jsonl").write_text("mine")
    arguments = ["in/a.mp4", "-o", "in", "--pipeline", "p.toml", "--pipeline", "end.toml"]
    assert run_batch(*arguments).returncode == 2
    assert run_batch(*arguments, "--overwrite").returncode == 0
    assert count_pose_events(archive / "a.jsonl") == 1


def test_batch_fails_only_the_input_without_frames_in_the_time_range(archive):
    write_clip("in/sparse.mkv", 2, times=[0, 1])
    time_range = ["--set", "capture.start_s=0.03", "--set", "capture.end_s=0.5"]
    assert (
        run_test_batch("in", "--video", "--set", "overlay.axes=false", *time_range).returncode == 1
    )
    assert [row["status"] for row in read_summary(Path("out"))] == ["done", "failed", "done"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_batch_leaves_no_worker_or_partial_result_after_a_signal(archive, tmp_path, signal_number):
    write_clip("in/slow.mp4", 2)
    with start_batch("in/a.mp4", "in/slow.mp4", "--pipeline", "p.toml", "-j", 1) as process:
        wait_while_running((tmp_path / "reached").exists, process)
        workers = psutil.Process(process.pid).children()
        output_directory = tmp_path / "streamface-results"
        process.send_signal(signal_number)
        process.communicate(timeout=60)  # Returns once every worker has closed the pipe.
    assert workers
    assert process.returncode == (143 if signal_number == signal.SIGTERM else -9)
    assert not (output_directory / "slow.jsonl").exists()
    if signal_number == signal.SIGTERM:
        assert [row["status"] for row in read_summary(output_directory)] == ["done", "waiting"]


@pytest.mark.parametrize(
    ("arguments", "exit_status", "cause"),
    [
        (["in", "--set", "capture.speed=2"], 2, "speed"),
        (["in", "--set", "csv.path={source}_{track}.csv"], 2, "{track}"),
        (["rtsp://me:hunter2@127.0.0.1/1"], 2, "--ray"),
        (["me:hunter2@127.0.0.1/1"], 1, "Found no videos"),
        (["me:hunter2@127.0.0.1/1?channel=1"], 1, "Found no videos"),
    ],
)
def test_batch_reports_invalid_arguments_in_one_redacted_line(
    archive, arguments, exit_status, cause
):
    process = run_test_batch(*arguments)
    assert (process.returncode, process.stderr.count("\n")) == (exit_status, 1)
    assert cause in process.stderr
    assert "hunter2" not in process.stderr
