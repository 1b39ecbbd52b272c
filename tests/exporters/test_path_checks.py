import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamface.errors import StreamfaceError, UsageError
from streamface.exporters.files import is_replaceable, write_result
from streamface.exporters.path_checks import check_output_paths, resolve_output_argument
from streamface.graph.planning.paths import escape_template, expand_template


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("output", ["a.mp4", "./a.mp4", "soft.mp4", "hard.mp4", "1.JPG"])
def test_input_is_rejected_as_output_even_with_overwrite(tmp_path, output):
    Path("a.mp4").touch()
    Path("1.JPG").touch()
    os.symlink("a.mp4", "soft.mp4")
    os.link("a.mp4", "hard.mp4")
    with pytest.raises(UsageError, match="also an input"):
        resolve_output_argument(output, ["a.mp4", tmp_path], overwrite=True)


def test_duplicate_directory_and_unwritable_paths_are_rejected(tmp_path):
    Path("file").touch()
    with pytest.raises(UsageError, match="Two outputs"):
        check_output_paths([Path("a"), tmp_path / "a"], [], overwrite=False)
    for directory in (tmp_path, "absent/"):
        with pytest.raises(UsageError, match="is a directory"):
            resolve_output_argument(directory, [], overwrite=False)
    with pytest.raises(StreamfaceError, match="Cannot write"):
        resolve_output_argument("file/a", [], overwrite=False)


def test_foreign_file_needs_overwrite():
    Path("a.csv").write_text("frame,face_id\n")
    with pytest.raises(UsageError, match="--overwrite"):
        resolve_output_argument("a.csv", [], overwrite=False)
    assert resolve_output_argument("a.csv", [], overwrite=True) == Path("a.csv")


def test_result_and_its_copy_are_replaceable_without_a_sidecar():
    write_result(Path("results/a.csv"), b"1,2\n")
    assert os.listdir("results") == ["a.csv"]
    shutil.copyfile("results/a.csv", "a.csv")
    assert is_replaceable(Path("results/a.csv")) and is_replaceable(Path("a.csv"))


def test_result_edited_in_place_is_protected():
    write_result(path := Path("a.csv"), b"1,2\n")
    status = path.stat()
    path.write_bytes(b"1,3\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not is_replaceable(path)


def test_renamed_result_is_protected():
    write_result(Path("a.csv"), b"1,2\n")
    assert not is_replaceable(Path("a.csv").rename("keep.csv"))


def test_unusable_state_directory_does_not_fail_the_write(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", os.path.abspath("file"))
    write_result(Path("a.csv"), b"1,2\n")
    assert Path("a.csv").read_bytes() == b"1,2\n"


@pytest.mark.parametrize("template", ["{track}.csv", "{Source}.csv", "{}.csv", "{source.csv", "a}"])
def test_unknown_placeholder_is_rejected(template):
    with pytest.raises(UsageError, match="unknown placeholder"):
        expand_template(template, "a")


@given(st.lists(st.sampled_from(["{", "}", "{source}", "source", "a", "/", "."])).map("".join))
def test_expand_template_inverts_escape_template(path):
    assert expand_template(escape_template(path), "clip") == Path(path)


def test_escaped_braces_are_literal():
    template = escape_template("{old}/{source}") + "/{source}.csv"
    assert expand_template(template, "{a}") == Path("{old}/{source}/{a}.csv")
