from pathlib import Path

import pytest

from streamface.errors import UsageError
from streamface.system.keys import create_keys, read_allowed_keys, read_key_pair


def test_key_paths_expand_a_tilde(tmp_path, monkeypatch):
    """The shell does not expand the tilde in `--set publish.key=~/desk.key_secret`."""
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert create_keys(Path("~/keys/desk"))[0] == tmp_path / "keys/desk.key"
    public_key, _ = read_key_pair("~/keys/desk.key_secret")
    assert read_allowed_keys(["~/keys"]) == {public_key}


def test_create_keys_rejects_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="specify a file stem"):
        create_keys(Path("."))
    assert not list(tmp_path.iterdir())
