import logging
import subprocess
import sys

import pytest

from streamface.cli.console import start_logging
from tests.support.events import CLI_COMMAND

FILE_NAME = "a\x1b]0;title\x07\x9b2J\rb.mp4"


@pytest.mark.skipif(sys.platform == "win32", reason="file names cannot hold control characters")
@pytest.mark.usefixtures("runtime_directory")
@pytest.mark.parametrize(
    "arguments",
    [
        ["run", FILE_NAME, "--pipeline", "single"],
        ["run", "--pipeline", FILE_NAME],
        ["graph", FILE_NAME],
        ["gallery", "list", "--gallery", FILE_NAME],
        ["keys", FILE_NAME],
        [FILE_NAME],
    ],
    ids=["source", "pipeline", "graph", "gallery", "keys", "command"],
)
def test_command_escapes_control_characters_in_a_file_name(arguments, tmp_path):
    (tmp_path / FILE_NAME).write_text("invalid")
    result = subprocess.run([*CLI_COMMAND, *arguments], cwd=tmp_path, capture_output=True)
    output = (result.stdout + result.stderr).decode()
    assert "title" in output
    assert output.replace("\n", "").isprintable()


def test_log_formatter_escapes_newlines_except_in_tracebacks(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    start_logging()
    logging.getLogger("streamface.test").error("%s", "a\nb", exc_info=ValueError("\x1b[2J"))
    assert capsys.readouterr().err == "a\\u000ab\nValueError: \\u001b[2J\n"
