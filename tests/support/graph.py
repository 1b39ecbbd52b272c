import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil

from streamface.events.schema import to_dict
from streamface.graph.planning.pipeline import Pipeline
from streamface.graph.runtime.supervisor import Run
from streamface.media.sources import Source
from tests.support.waiting import TIMEOUT_S

PLUGINS_PATH = Path(__file__).with_name("plugins.py")
CLI_COMMAND = [sys.executable, "-m", "streamface"]
FILE_SOURCES = [Source("clip", "", "video")]
CAMERA_SOURCES = [Source("camera", "", "camera")]


def make_plugin_table(name, worker=None, **options):
    return {"use": f"{PLUGINS_PATH}:{name}", **({"worker": worker} if worker else {}), **options}


def make_noise_pipeline(source=None, tracker="main", **stages):
    return Pipeline(
        {
            "noise": source or make_plugin_table("NoiseSource"),
            "track": make_plugin_table("SingleFaceTracker", tracker),
            "events": {"worker": "main"},
            **stages,
        }
    )


def write_pipeline(path, **stages):
    """Write a pipeline with the real capture and outputs, and test plugins for the networks."""
    disabled_stages = {
        name: {"enabled": False} for name in ("detect", "pose", "normalize", "recognize")
    }
    tables = disabled_stages | {"track": make_plugin_table("SingleFaceTracker")} | stages
    lines = [
        f"{name}.{key} = {json.dumps(value)}"
        for name, table in tables.items()
        for key, value in table.items()
    ]
    path.write_text("\n".join(['extends = "default"', "[stages]", *lines]))
    return path


def run_to_end(pipeline, sources=FILE_SOURCES):
    events = []
    Run(pipeline, sources, lambda records: events.extend(collect_events(records))).execute()
    return events


def collect_events(records):
    return [to_dict(event) for record in records for event in record.events]


def filter_events(events, event_type, **fields):
    expected_items = (fields | {"type": event_type}).items()
    return [event for event in list(events) if expected_items <= event.items()]


def strip_varying_fields(events):
    varying_fields = ("wall", "pid")
    stable_events = [event for event in events if event["type"] != "stats"]
    return [
        {key: event[key] for key in event if key not in varying_fields} for event in stable_events
    ]


@contextmanager
def run_in_background(pipeline, sources=CAMERA_SOURCES):
    """Yields a run in another thread and its growing list of events. Stops the run on exit."""
    events, errors = [], []

    def execute_run():
        try:
            run.execute()
        except Exception as error:
            errors.append(error)

    run = Run(pipeline, sources, lambda records: events.extend(collect_events(records)))
    thread = threading.Thread(target=execute_run, daemon=True)
    thread.start()
    try:
        yield run, events
    finally:
        if not run._is_stopping:  # A second call would abort the run.
            run.stop()
        thread.join(TIMEOUT_S)
    assert not thread.is_alive()
    assert not errors


def find_workers(pid=None):
    """The worker processes of a supervisor, by name."""
    workers = {}
    for child in psutil.Process(pid).children():
        try:
            if "streamface.graph.worker_process" in (arguments := child.cmdline()):
                workers[arguments[-1]] = child
        except psutil.NoSuchProcess:
            continue
    return workers


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_cli(*arguments, **options):
    command = [*CLI_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@contextmanager
def start_cli(*arguments, prefix=(), **options):
    command = [*prefix, *CLI_COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_events(path):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def write_test_pattern_clip(path, frame_count=30):
    import av

    with av.open(
        f"testsrc=size=160x120:rate=30:duration={frame_count / 30}", format="lavfi"
    ) as source:
        images = [frame.to_ndarray(format="bgr24") for frame in source.decode()]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 30, width=160, height=120)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode(None))
    return path
