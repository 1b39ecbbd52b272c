import json
import os
import signal
import subprocess
from pathlib import Path

import av
import pytest

from tests.support.graph import (
    CLI_COMMAND,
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

CAMERA = "lavfi:testsrc=size=160x120:rate=30"


@pytest.fixture
def temporary_directory(tmp_path, tmp_path_factory, monkeypatch):
    """The directory for runs' sockets. Also puts a clip and a pipeline in the working directory."""
    directory = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(directory))
    monkeypatch.chdir(tmp_path)
    write_test_pattern_clip(tmp_path / "clip.mp4")
    write_pipeline(tmp_path / "light.toml")
    return directory


pytestmark = pytest.mark.usefixtures("temporary_directory")


def count_frames(path):
    with av.open(path) as container:
        return sum(1 for _ in container.decode(video=0))


def list_files(directory):
    return [path for path in directory.rglob("*") if not path.is_dir()]


def test_run_writes_events_to_stdout_and_the_summary_to_stderr(temporary_directory):
    process = run_cli("run", "clip.mp4", "--pipeline=light.toml", "--events=-", "--out=out.mp4")
    assert process.returncode == 0
    assert len(filter_events(map(json.loads, process.stdout.splitlines()), "pose")) == 30
    assert count_frames("out.mp4") == 30
    assert "clip: 30 frames, 30 with a face, 1 track" in process.stderr
    assert not list_files(temporary_directory)


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        ("run", 2, "No source is given"),
        ("rn", 2, "No such command 'rn'"),
        ("run clip.mp4 --event e", 2, "No such option"),
        ("run absent.mp4", 1, "no file or directory 'absent.mp4'"),
        ("run clip.mp4 --set pose.fov_deg", 2, "has no value"),
        ("run clip.mp4 --set fov_deg=1", 2, "STAGE.OPTION"),
        ("run clip.mp4 --start soon", 2, "'soon' for capture.start_s"),
        ("run clip.mp4 --pipeline fast", 2, "no pipeline 'fast'"),
        ("run clip.mp4 --out clip.mp4 --overwrite", 2, "also an input"),
        ("run clip.mp4 --events clip.mp4", 2, "suffix of a video"),
        ("run clip.mp4 --csv {source}_{track}.csv", 2, "unknown placeholder {track}"),
        ("run clip.mp4 --pipeline light.toml --csv light.toml", 2, "also an input"),
        ("run clip.mp4 --events - --csv -", 2, "share standard output"),
        ("run clip.mp4 --set track.enabled=false", 2, "or set pose.enabled=false"),
    ],
)
def test_run_reports_invalid_arguments_in_one_line(arguments, exit_status, message):
    process = run_cli(*arguments.split())
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (exit_status, "", 1)
    assert message in process.stderr


CUSTOM_PLUGINS = """
import streamface
print("printed on loading")

class PrintingStage(streamface.Stage):
    def process(self, frame):
        print("printed on", frame.index)

class TakesNoOptions(streamface.Stage):
    def __init__(self):
        self.count = 0
"""


def run_custom_plugin(name, *arguments):
    Path("custom.py").write_text(CUSTOM_PLUGINS)
    use_option = f"--set=custom.use=custom.py:{name}"
    return run_cli("run", "clip.mp4", "--pipeline=light.toml", use_option, *arguments)


@pytest.mark.parametrize("worker", ["main", "plugins"])
def test_run_redirects_plugin_prints_when_stdout_carries_data(worker):
    process = run_custom_plugin("PrintingStage", f"--set=custom.worker={worker}", "--events=-")
    assert len(filter_events(map(json.loads, process.stdout.splitlines()), "pose")) == 30
    assert "printed on 29" in process.stderr


def test_run_leaves_plugin_prints_on_an_unused_stdout():
    assert "printed on 29" in run_custom_plugin("PrintingStage").stdout


def test_run_never_overwrites_a_plugin_file():
    assert run_custom_plugin("PrintingStage", "--events=custom.py").returncode == 2
    assert Path("custom.py").read_text() == CUSTOM_PLUGINS


def test_run_reports_a_plugin_constructor_error_in_one_line():
    process = run_custom_plugin("TakesNoOptions")
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert "'custom' cannot be set up" in process.stderr


def test_pipeline_without_extends_supports_publishing_and_output_options():
    Path("bare.toml").write_text("[stages.capture]\n[stages.detect]\n")
    process = run_cli("run", "clip.mp4", "--pipeline=bare.toml", "--events=e.jsonl", "--out=o.mp4")
    assert "Publishing events" in process.stderr
    assert len(filter_events(read_events(Path("e.jsonl")), "pose")) == count_frames("o.mp4") == 30


@pytest.mark.skipif(not os.path.exists("/dev/stdin"), reason="needs /dev/stdin")
def test_run_reads_a_video_from_a_pipe():
    video = write_test_pattern_clip(Path("clip.mkv")).read_bytes()
    command = [*CLI_COMMAND, "run", "/dev/stdin", "--pipeline=light.toml", "--events=-"]
    process = subprocess.run(command, input=video, capture_output=True, timeout=120, check=True)
    assert len(filter_events(map(json.loads, process.stdout.splitlines()), "pose")) == 30


def test_run_applies_per_source_options_from_a_pipeline_file():
    with open("light.toml", "a") as file:
        file.write('\n[sources.all]\nlocation = "clip.mp4"\n')
        file.write('[sources.half]\nlocation = "clip.mp4"\ncapture.end_s = 0.5\n')
    assert run_cli("run", "--pipeline=light.toml", "--events={source}.jsonl").returncode == 0
    pose_counts = [
        len(filter_events(read_events(Path(f"{name}.jsonl")), "pose")) for name in ("all", "half")
    ]
    assert pose_counts == [30, 15]


def test_plugin_exception_preserves_existing_output_and_redacts_passwords(monkeypatch):
    monkeypatch.setenv("STREAMFACE_DEBUG", "1")
    write_pipeline(Path("bad.toml"), fault=make_plugin_table("FaultInjector", fault="raise"))
    Path("e.jsonl").write_text("earlier")
    process = run_cli("run", "clip.mp4", "--pipeline=bad.toml", "--events=e.jsonl", "--overwrite")
    assert (process.returncode, Path("e.jsonl").read_text()) == (1, "earlier")
    assert "The stage 'fault' failed on frame 5" in process.stderr
    assert "Traceback" in process.stderr
    assert "hunter2" not in process.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_run_reports_a_full_disk():
    process = run_cli("run", "clip.mp4", "--pipeline=light.toml", "--events=/dev/full")
    assert process.returncode == 1
    assert "No space left" in process.stderr.splitlines()[-1]


def test_run_exits_silently_on_a_broken_pipe():
    with start_cli(
        "run", CAMERA, "--pipeline=light.toml", "--events=-", stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.stdout.close()
        assert run.wait(60) == 141
        assert "rror" not in run.stderr.read()


@pytest.mark.system
@pytest.mark.parametrize(
    ("signal_number", "include_workers", "exit_status"),
    [(signal.SIGINT, False, 0), (signal.SIGTERM, True, 0), (signal.SIGKILL, False, -9)],
)
def test_run_leaves_playable_outputs_and_no_temporary_files_after_a_signal(
    temporary_directory, signal_number, include_workers, exit_status
):
    events = Path("e.jsonl")
    with start_cli(
        "run", CAMERA, "--pipeline=light.toml", "--events", events, "--out=o.mp4"
    ) as run:
        wait_until(lambda: len(filter_events(read_events(events), "pose")) > 45)
        children = list(find_workers(run.pid).values())
        assert len(children) == 3
        assert not any("lavfi" in " ".join(child.cmdline()) for child in children)
        for process in [*children * include_workers, run]:
            process.send_signal(signal_number)
        assert run.wait(60) == exit_status
    wait_until(lambda: all(map(has_exited, children)))
    assert not list_files(temporary_directory)
    assert count_frames("o.mp4") > 0
    assert exit_status or read_events(events)[-1]["state"] == "ended"


@pytest.mark.system
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_file_run_finalizes_outputs_and_exits_with_the_signal_status(signal_number):
    write_test_pattern_clip(Path("long.mp4"), frame_count=300)
    write_pipeline(
        Path("slow.toml"), slow=make_plugin_table("CallRecorder", path="calls", delay_s=0.05)
    )
    with start_cli(
        "run", "long.mp4", "clip.mp4", "--pipeline=slow.toml", "--events=e.jsonl"
    ) as run:
        wait_until(lambda: os.path.exists("calls") and "frame" in Path("calls").read_text())
        run.send_signal(signal_number)
        assert run.wait(60) == 128 + signal_number
    assert read_events(Path("e.jsonl"))[-1]["reason"] == "interrupted"


@pytest.mark.system
def test_second_signal_kills_a_hung_stage():
    stages = {
        "calls": make_plugin_table("CallRecorder", path="calls"),
        "fault": make_plugin_table("FaultInjector", fault="hang"),
    }
    with start_cli(
        "run", "clip.mp4", "--pipeline", write_pipeline(Path("p.toml"), **stages)
    ) as run:
        wait_until(lambda: os.path.exists("calls") and "frame 5" in Path("calls").read_text())
        children = list(find_workers(run.pid).values())
        run.send_signal(signal.SIGINT)
        run.send_signal(signal.SIGTERM)
        assert run.wait(60) in (130, 143)
    assert all(map(has_exited, children))


@pytest.mark.system
def test_run_succeeds_with_a_small_dev_shm(find_program):
    mount_script = 'mount -t tmpfs -o size=64k none /dev/shm && exec "$@"'
    prefix = [find_program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount_script, "sh"]
    source = "lavfi:color=size=1920x1080:rate=30"
    with start_cli("run", source, "--end=0.5", "--pipeline=light.toml", prefix=prefix) as run:
        assert run.wait(60) == 0
        assert "with a face" in run.stderr.read()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_one_signal_stops_a_run_blocked_on_an_empty_pipe():
    os.mkfifo("pipe")
    with start_cli("run", "pipe", "--pipeline=light.toml") as run, open("pipe", "wb"):
        run.terminate()
        assert run.wait(60) == 128 + signal.SIGTERM


@pytest.mark.system
def test_run_succeeds_with_a_read_only_package_and_home_directory(find_program, monkeypatch):
    package = Path(__file__).parents[2] / "streamface"
    monkeypatch.setenv("HOME", str(package))
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    mount_script = 'mount --bind "$HOME" "$HOME" && mount -o remount,ro,bind "$HOME" && exec "$@"'
    prefix = [find_program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount_script, "sh"]
    with start_cli("run", "clip.mp4", prefix=prefix) as run:
        assert run.wait(120) == 0
        assert "clip: 30 frames" in run.stderr.read()
