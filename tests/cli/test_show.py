"""The lifetime of `run --show` on a file."""

import json
import os
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest

from streamface import demo
from tests.support.events import CLI_COMMAND, run_cli_checked

pty = pytest.importorskip("pty")
pytestmark = [pytest.mark.system, pytest.mark.usefixtures("runtime_directory")]

ARGUMENTS = [
    "run",
    f"desk={demo.CLIP_PATH}",
    "--end",
    "0.4",
    "--show",
    "--set",
    "show.browser=false",
]


@pytest.mark.parametrize("pipeline", ["default", "single"])
def test_show_in_a_terminal_serves_until_interrupted(tmp_path, pipeline):
    command = [*CLI_COMMAND, *ARGUMENTS, "--pipeline", pipeline, "--csv", "a.csv", "--out", "a.mp4"]
    controller_fd, terminal_fd = pty.openpty()
    with (
        open(controller_fd) as terminal,
        subprocess.Popen(command, cwd=tmp_path, stderr=terminal_fd) as run,
    ):
        try:
            os.close(terminal_fd)
            output = ""
            while "Ctrl-C" not in output:
                output += terminal.readline()
            assert "Analysed 10 frames" in output
            assert len(Path(tmp_path, "a.csv").read_text().splitlines()) == 1 + 10 * 2
            assert b"moov" in Path(tmp_path, "a.mp4").read_bytes()
            url = re.search(r"http\S+", output)[0] + "api/next"
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(url, b'{"source": "desk", "after": 0}') as response:
                reply = json.load(response)
            assert (reply["state"], len(reply["snapshot"]["faces"])) == ("ended", 2)
            run.send_signal(signal.SIGINT)
            assert run.wait() == 0
        finally:
            run.kill()


def test_show_without_a_terminal_ends_with_the_file():
    assert "Ctrl-C" not in run_cli_checked(*ARGUMENTS).stderr
