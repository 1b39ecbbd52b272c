"""Cache invalidation and overwrite protection of batch results. Jobs run in-process."""

import os
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

from streamface.batch import archive as archive_module
from streamface.batch import fingerprints
from streamface.batch.archive import ArchiveBatch
from streamface.batch.job import JobResult
from streamface.errors import StreamfaceError, UsageError
from streamface.graph.planning.pipeline import load_pipeline
from streamface.sparse.views import MODEL_PATH
from tests.support.batch import read_summary
from tests.support.clips import write_clip

PLUGIN = """
import logging
from pathlib import Path
from typing import Annotated
import streamface

class FingerprintedStage(streamface.Stage):
    model: Annotated[Path, streamface.INPUT_PATH] = Path("models/model.bin")
    table: Annotated[Path | None, streamface.OUTPUT_PATH] = None
    action: str = ""

    def process(self, frame):
        if self.action == "import":
            import plugin_helper
        if self.action == "unmount" and frame.index == 0:
            Path("models").rename("unmounted")
        if self.action == "write" and frame.index == 0:
            self.model.write_text("retrained")
        if self.action == "create":
            Path("in/a.jsonl").write_text("mine")
        if self.action == "warn" and frame.index == 0:
            logging.getLogger("plugin").warning("low light")
        if self.table:
            self.table.write_text("count")
"""
VIDEO_OPTIONS = {"video.path": "{source}.overlay.mp4", "overlay.axes": False}


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    def run_in_process(job, sources, _worker_count):
        return ((source, job(source)) for source in sources)

    monkeypatch.setattr(archive_module, "run_locally", run_in_process)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    for name in ("in", "models"):
        Path(name).mkdir()
    Path("models/model.bin").write_text("1")
    Path("plugin.py").write_text(PLUGIN)
    Path("plugin_helper.py").write_text("LIMIT = 1")
    Path("p.toml").write_text('[stages]\ncapture = {}\nplugin.use = "plugin.py:FingerprintedStage"')
    write_clip("in/a.mp4", 3)


def create_archive(options=None, overwrite=False, pipeline="p.toml"):
    return ArchiveBatch(["in"], Path("in"), load_pipeline(pipeline, options, overwrite=overwrite))


def run_archive(options=None, overwrite=False):
    """Run the batch, and return the results of the inputs that were pending."""
    return [result for _, result in create_archive(options, overwrite).run(1, None)]


def edit_file(path):
    """Change the last byte, preserving the size and the modification time."""
    status = os.stat(path)
    Path(path).write_bytes(Path(path).read_bytes()[:-1] + b" ")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_batch_excludes_its_results_from_the_inputs_of_later_runs():
    assert [result.status for result in run_archive(VIDEO_OPTIONS)] == ["done"]
    assert [len(run_archive(options)) for options in (VIDEO_OPTIONS, None, None)] == [0, 1, 0]
    assert [Path(row["input"]).name for row in read_summary(Path("in"))] == ["a.mp4"]


def test_batch_never_overwrites_an_input():
    run_archive()
    write_clip("in/a.overlay.mp4", 1)
    with pytest.raises(UsageError, match="also an input"):
        run_archive(VIDEO_OPTIONS, overwrite=True)


@pytest.mark.parametrize("name", ["a.jsonl", "a.counts.txt", "summary.csv"])
@pytest.mark.parametrize("is_edited_result", [False, True])
def test_batch_replaces_a_user_file_only_with_overwrite(name, is_edited_result):
    options, path = {"plugin.table": "{source}.counts.txt"}, Path("in", name)
    if is_edited_result:
        run_archive(options)
        write_clip("in/a.mp4", 4)
    path.write_text("mine")
    with pytest.raises(UsageError, match=f"{name}.*--overwrite"):
        run_archive(options)
    assert path.read_text() == "mine"
    run_archive(options, overwrite=True)
    assert path.read_text() != "mine"


def test_batch_preserves_a_user_file_created_during_the_run():
    Path("in/.partial").mkdir()
    assert [result.status for result in run_archive({"plugin.action": "create"})] == ["failed"]
    assert Path("in/a.jsonl").read_text() == "mine"
    assert Path("in/.partial").is_dir()


@pytest.mark.parametrize("is_edited", [False, True])
def test_results_with_a_version_1_record_are_replaced_unless_edited(is_edited):
    Path("in/.done").mkdir()
    Path("in/a.jsonl").write_text("{}\n")
    header = "input,status,frames,frames_with_faces,tracks,names,events,note\n"
    Path("in/summary.csv").write_text(header)
    record = {"version": 1, "path": bytes(Path("in/a.mp4").resolve()), "endings": [".jsonl"]}
    record |= {"content": "", "settings": "", "result": {"frames": 3}}
    record_path = Path("in/.done", fingerprints.compute_digest(b"a"))
    record_path.write_bytes(msgspec.msgpack.encode(record))
    if is_edited:
        os.utime(record_path, (1, 1))
        with pytest.raises(UsageError, match="--overwrite"):
            run_archive()
    else:
        assert [result.status for result in run_archive()] == ["done"]


@pytest.mark.parametrize("path", ["models/model.bin", "plugin.py", "plugin_helper.py"])
def test_changed_plugin_or_input_file_invalidates_results(path):
    assert [len(run_archive()) for _ in range(2)] == [1, 0]
    edit_file(path)
    assert len(run_archive()) == 1


def test_changed_plugin_package_invalidates_results(tmp_path):
    Path("batch_test_package").mkdir()
    Path("batch_test_package/__init__.py").write_text(PLUGIN)
    sys.path.append(str(tmp_path))
    options = {"plugin.use": "batch_test_package:FingerprintedStage"}
    assert [len(run_archive(options)) for _ in range(2)] == [1, 0]
    Path("batch_test_package/weights.npz").write_text("1")
    assert len(run_archive(options)) == 1


def test_changed_version_or_bundled_model_invalidates_results(monkeypatch):
    monkeypatch.setattr(fingerprints, "_PACKAGE_DIRECTORY", Path("package"))
    Path("package/weights").mkdir(parents=True)
    Path("package/weights/pose.npz").write_text("1")
    assert [len(run_archive()) for _ in range(2)] == [1, 0]
    edit_file("package/weights/pose.npz")
    assert len(run_archive()) == 1
    monkeypatch.setattr(fingerprints, "version", lambda _: "99.0")
    assert [len(run_archive()) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "option", ["coarse_pose.model", "recognize.gallery", "normalize.dictionaries"]
)
def test_changed_model_or_gallery_of_a_builtin_stage_invalidates_results(option):
    options = {"recognize.gallery": shutil.copy(MODEL_PATH, "people.db")}
    options[option] = shutil.copy(MODEL_PATH, "mine.npz")
    results = create_archive(options, pipeline="default").results
    results.record_result(Path("in/a.mp4").resolve(), JobResult())
    assert not create_archive(options, pipeline="default").pending_sources
    edit_file("mine.npz")
    assert create_archive(options, pipeline="default").pending_sources


def test_job_fails_if_an_input_path_disappears_during_analysis():
    options = {"plugin.action": "unmount"}
    (result,) = run_archive(options)
    assert result.failed
    assert "model.bin was missing" in result.note
    Path("unmounted").rename("models")
    assert create_archive(options).pending_sources


def test_result_stays_stale_if_an_input_path_is_changed_and_restored():
    options, status = {"plugin.action": "write"}, os.stat("models/model.bin")
    (result,) = run_archive(options)
    assert "model.bin changed" in result.note
    Path("models/model.bin").write_text("1")
    os.utime("models/model.bin", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert create_archive(options).pending_sources


def test_job_result_includes_the_worker_warnings():
    assert run_archive({"plugin.action": "warn"})[0].warnings == ["low light"]


def test_result_store_leaves_a_result_pending_if_the_move_fails():
    results = create_archive().results
    with pytest.raises(StreamfaceError, match="Cannot write"):
        results.record_result(Path("in/a.mp4").resolve(), JobResult(files={".jsonl": "lost"}))
    results.write_summary({})
    assert [row["status"] for row in read_summary(Path("in"))] == ["waiting"]
