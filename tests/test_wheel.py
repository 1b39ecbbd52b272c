"""The wheel's contents. .ci/check-install installs and runs it."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.system


def test_wheel_contains_the_data_files_within_the_size_limit(tmp_path):
    pytest.importorskip("hatchling")
    root = Path(__file__).parent.parent
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=root, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 12e6
    with zipfile.ZipFile(wheel) as archive:
        actual = {Path(name).name for name in archive.namelist()}
    patterns = ["pipelines/*.toml", "streamface/**/*.onnx", "streamface/**/*.npz"]
    expected = {path.name for pattern in patterns for path in root.glob(pattern)}
    assert expected | {"clip.mp4", "index.html", "report.html", "py.typed"} <= actual
