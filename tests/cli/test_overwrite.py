"""Overwrite protection in the commands other than `run`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from streamface.cli import normalize, render_person, train
from streamface.errors import UsageError


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("crops").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    Image.fromarray(pixels).save("crops/face.png")
    Path("mine.png").write_text("notes")


def invoke_command(module, arguments):
    module.command.main(arguments.split(), standalone_mode=False)


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        (normalize, "crops/face.png"),
        (render_person, "--gallery people.db Ada"),
        (train, "illumination crops crops --out"),
    ],
)
@pytest.mark.parametrize(
    ("output", "message"), [("mine.png", "--overwrite"), ("{name}.png", "unknown placeholder")]
)
def test_command_rejects_an_unregistered_file_or_unknown_placeholder(
    module, arguments, output, message
):
    with pytest.raises(UsageError, match=message):
        invoke_command(module, f"{arguments} {output}")
    assert Path("mine.png").read_text() == "notes"


def test_normalize_writes_a_private_result_that_it_may_replace():
    invoke_command(normalize, "--aligned crops/face.png mine.png --overwrite")
    invoke_command(normalize, "--aligned crops/face.png mine.png")
    assert Image.open("mine.png").size == (64, 64)
    assert Path("mine.png").stat().st_mode & 0o777 == 0o600
