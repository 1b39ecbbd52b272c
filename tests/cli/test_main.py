"""Signal handling and error reporting of the `streamface` entry point."""

import signal
from unittest.mock import Mock

import pytest

from streamface import cli
from tests.support.graph import run_cli

URL = "rtsp://ada:hunter2@127.0.0.1/stream"


@pytest.mark.parametrize(("delay_s", "is_cleanup_complete"), [(0.01, True), (1.0, False)])
def test_main_ignores_a_duplicate_sigterm_during_cleanup(monkeypatch, delay_s, is_cleanup_complete):
    clock, finish_cleanup = Mock(return_value=100.0), Mock()

    def run_command(*_arguments, **_options):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            clock.return_value += delay_s
            signal.raise_signal(signal.SIGTERM)
            finish_cleanup()

    monkeypatch.setattr(cli, "monotonic", clock)
    monkeypatch.setattr(cli.streamface, "invoke", run_command)
    # These two would change the test process permanently.
    monkeypatch.setattr(cli, "start_logging", Mock())
    monkeypatch.setattr(cli, "gc", Mock())
    previous_handler = signal.getsignal(signal.SIGTERM)
    try:
        with pytest.raises(SystemExit) as exit_info:
            cli.main(["devices"])
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert exit_info.value.code == 128 + signal.SIGTERM
    assert finish_cleanup.called == is_cleanup_complete


# The log formatter alone does not recognise a URL without a scheme, or with a space.
@pytest.mark.parametrize("url", [URL, URL.removeprefix("rtsp://"), URL.replace(":h", ":x h")])
@pytest.mark.parametrize(
    "arguments",
    [[], ["devices"], ["models", "fetch"]],
    ids=["unknown-command", "extra-argument", "invalid-choice"],
)
def test_main_redacts_url_arguments_in_usage_errors(arguments, url):
    process = run_cli(*arguments, url)
    assert process.returncode == 2
    assert process.stderr.startswith("Error: ")
    assert "hunter2" not in process.stderr
