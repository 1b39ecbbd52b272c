import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamface.errors import StreamfaceError
from streamface.exporters.files import is_replaceable
from streamface.exporters.stage_outputs import OutputFiles
from streamface.frame import SourceStatus
from streamface.graph.stage import Context

ENDED, FAILED = ["online", "ended"], ["online", "failed"]


def write_output(template, states_by_source, text="new", run_failed=False, **context):
    files = OutputFiles(template, Context(sources=tuple(states_by_source), **context))
    try:
        for source, states in states_by_source.items():
            if states:
                files.write_text(source, text)
            for state in states:
                files.stream_changed(SourceStatus(source, state))
    finally:
        files.close(run_failed)


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (ENDED, {"e.txt": "new"}),
        (FAILED, {"e.txt": "old", "e.failed.txt": "new"}),
        (["failed"], {"e.txt": "old", "e.failed.txt": "new"}),
        (["online"], {"e.txt": "old", "e.failed.txt": "new"}),
    ],
)
def test_only_a_complete_output_replaces_a_result(tmp_path, states, expected):
    write_output(tmp_path / "e.txt", {"a": ENDED}, "old")
    write_output(tmp_path / "e.txt", {"a": states})
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize(
    ("second_states", "run_failed", "expected_name"),
    [
        (FAILED, False, "e.failed.txt"),
        (["online"], True, "e.failed.txt"),
        ([], True, "e.failed.txt"),
        ([], False, "e.txt"),
        (["failed"], False, "e.txt"),
    ],
)
def test_truncated_output_never_has_the_final_name(
    tmp_path, second_states, run_failed, expected_name
):
    write_output(tmp_path / "e.txt", {"a": ENDED, "b": second_states}, run_failed=run_failed)
    assert os.listdir(tmp_path) == [expected_name]


RUN_SETTINGS = st.fixed_dictionaries(
    {
        "states": st.sampled_from([ENDED, FAILED, ["failed"], ["online"]]),
        "live": st.booleans(),
        "run_failed": st.booleans(),
    }
)


@given(st.lists(RUN_SETTINGS, min_size=1, max_size=5), st.booleans())
def test_output_files_lose_only_superseded_results_over_any_runs(runs, has_foreign_file):
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        path = directory / "e.txt"
        if has_foreign_file:
            path.write_text("foreign")
        results = set()
        for index, run in enumerate(runs):
            # Results are recognised by name and content, so no two examples may share a text.
            previous_contents, text = read_directory(directory), f"{directory.name} {index}"
            write_output(path, {"a": run["states"]}, text, run["run_failed"], live=run["live"])
            contents = read_directory(directory)
            (name,) = [name for name, content in contents.items() if content == text]
            assert contents == previous_contents | {name: text}
            # The output of an unreadable source is not truncated, so it may take an unused name.
            is_complete = run["states"] == ENDED or (
                run["states"] == ["failed"] and "e.txt" not in previous_contents
            )
            assert not name.startswith(".")
            assert (".failed" in name) == (not run["live"] and not is_complete)
            if is_complete and not run["live"]:
                can_use_path = (
                    "e.txt" not in previous_contents or previous_contents["e.txt"] in results
                )
                assert (name == "e.txt") == can_use_path
                assert name == "e.txt" or name not in previous_contents
                results.add(text)
            else:
                assert name not in previous_contents


def test_per_source_files_are_committed_independently(tmp_path):
    write_output(tmp_path / "new/{source}", {"a": ENDED, "b": ENDED}, "old")
    write_output(tmp_path / "new/{source}", {"a": ENDED, "b": FAILED})
    assert read_directory(tmp_path / "new") == {"a": "new", "b": "old", "b.failed": "new"}


def test_recording_in_a_live_run_is_treated_as_a_recording(tmp_path):
    states = {"camera": FAILED, "clip": FAILED}
    write_output(tmp_path / "{source}", states, live=True, recordings=frozenset({"clip"}))
    assert sorted(os.listdir(tmp_path)) == ["camera", "clip.failed"]


@pytest.mark.parametrize(("overwrite", "expected_count"), [(False, 2), (True, 1)])
def test_file_created_during_the_run_is_replaced_only_with_overwrite(
    tmp_path, overwrite, expected_count
):
    files = OutputFiles(tmp_path / "e.txt", Context(sources=("a",), overwrite=overwrite))
    files.write_text("a", "new")
    (tmp_path / "e.txt").write_text("notes")
    files.stream_changed(SourceStatus("a", "ended"))
    files.close(run_failed=False)
    contents = read_directory(tmp_path)
    assert contents["e.txt"] == ("new" if overwrite else "notes")
    assert len(contents) == expected_count and "new" in contents.values()


def test_live_output_never_replaces_a_file(tmp_path):
    for text in ("first", "second", "third"):
        write_output(tmp_path / "e.txt", {"a": ENDED}, text, live=True, overwrite=True)
    contents = read_directory(tmp_path)
    assert contents["e.txt"] == "first"
    assert sorted(contents.values()) == ["first", "second", "third"]
    assert not any(map(is_replaceable, tmp_path.iterdir()))


@pytest.mark.skipif(sys.platform == "win32", reason="needs advisory locks")
def test_overwrite_does_not_replace_an_open_live_output(tmp_path):
    live_files = OutputFiles(tmp_path / "e.txt", Context(sources=("a",), live=True))
    live_files.write_text("a", "live")
    write_output(tmp_path / "e.txt", {"a": ENDED}, overwrite=True)
    assert (tmp_path / "e.txt").read_text() == "live"
    live_files.close(run_failed=False)
    assert sorted(read_directory(tmp_path).values()) == ["live", "new"]


@pytest.mark.parametrize("live", [False, True])
def test_symlink_and_permissions_are_kept(tmp_path, live):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    for _ in range(2):
        write_output(tmp_path / "link", {"a": ENDED}, live=live)
    assert (tmp_path / "real").read_text() == "new"
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_device_raises_a_clear_error():
    with pytest.raises(StreamfaceError, match="No space left"):
        write_output("/dev/full", {"a": ENDED})


WRITE_AFTER_END_SCRIPT = """
import resource
from streamface import OutputFiles, SourceStatus
from streamface.graph.stage import Context

files = OutputFiles("report.html", Context(sources=("a",)))
files.stream_changed(SourceStatus("a", "ended"))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    files.write_text("a", "x" * 1_000_000)
finally:
    files.close(run_failed=False)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_write_error_after_the_last_source_aborts_the_file(tmp_path):
    command = [sys.executable, "-c", WRITE_AFTER_END_SCRIPT]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Cannot write report.html" in result.stderr
    assert os.listdir(tmp_path) == ["report.failed.html"]
