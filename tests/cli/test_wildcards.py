from pathlib import Path

import pytest

from streamface.cli.wildcards import expand_wildcards


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE", "word"):
        monkeypatch.setenv(variable, str(tmp_path))
    for name in ("a1.mp4", "a[1].mp4", "b.mp4"):
        Path(name).touch()


@pytest.mark.parametrize(
    "argument",
    ["rtsp://ada:pa$word$$%word%*@127.0.0.1/a?b", "publish.key=$word", "a[1].mp4", "*.mkv"],
)
def test_expand_wildcards_preserves_other_arguments(argument):
    assert expand_wildcards([argument]) == [argument]


def test_expand_wildcards_matches_files(tmp_path):
    assert expand_wildcards(["run", "?.mp4", "a[1]*"]) == ["run", "b.mp4", "a[1].mp4"]
    assert list(map(Path, expand_wildcards(["~/*.mp4"]))) == sorted(tmp_path.iterdir())
