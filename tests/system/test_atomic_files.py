import os
import sys
from pathlib import Path

import pytest

from streamface.system.atomic_files import write_atomically

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@requires_posix
@pytest.mark.parametrize(("private", "expected_mode"), [(False, 0o640), (True, 0o600)])
def test_write_atomically_follows_symlink_and_sets_mode(tmp_path, private, expected_mode):
    target_path, link_path = tmp_path / "target", tmp_path / "link"
    target_path.write_bytes(b"old")
    target_path.chmod(0o640)
    link_path.symlink_to(target_path)
    write_atomically(link_path, b"new", private=private)
    assert link_path.is_symlink() and target_path.read_bytes() == b"new"
    assert target_path.stat().st_mode & 0o777 == expected_mode


def test_write_atomically_keeps_old_content_after_error(tmp_path):
    (path := tmp_path / "model").write_bytes(b"old")
    with pytest.raises(TypeError):
        write_atomically(path, "not bytes")
    assert os.listdir(tmp_path) == ["model"] and path.read_bytes() == b"old"


@requires_posix
def test_write_atomically_does_not_replace_named_pipe(tmp_path):
    os.mkfifo(path := Path(tmp_path, "pipe"))
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(path, b"data")
        assert reader.read() == b"data" and path.is_fifo()
