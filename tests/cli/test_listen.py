import json
import os
import signal
from contextlib import closing

import pytest

from streamface.events.publisher import Publisher
from streamface.system.runtime_directory import ensure_runtime_directory
from tests.support.events import CLI_COMMAND, FrameFactory, make_identity, start_process

pytestmark = pytest.mark.usefixtures("runtime_directory")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_listen_filters_events_and_exits_cleanly_on_a_signal(signal_number):
    with start_process(*CLI_COMMAND, "listen", "--type", "identity", "--source", "door") as process:
        assert "Listening" in process.stderr.readline()
        for source, name in (("hall", "Bo"), ("door", "Zoë")):
            with closing(Publisher()) as publisher:
                publisher.send(
                    FrameFactory(source).make_frame(emit=[make_identity(1, name)]).events
                )
        assert json.loads(process.stdout.readline())["name"] == "Zoë"
        process.send_signal(signal_number)
        assert (process.stdout.read(), process.stderr.read(), process.wait()) == ("", "", 0)
    assert os.listdir(ensure_runtime_directory()) == []


def test_listen_exits_silently_on_a_broken_pipe():
    with start_process(*CLI_COMMAND, "listen") as process, closing(Publisher()) as publisher:
        process.stderr.readline()
        process.stdout.close()
        publisher.send(FrameFactory().make_status("online").events)
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_listen_reports_an_invalid_endpoint_in_one_line():
    with start_process(*CLI_COMMAND, "listen", "5555") as process:
        (line,) = process.stderr.readlines()
        assert "tcp://127.0.0.1:5555" in line and process.wait() == 2
