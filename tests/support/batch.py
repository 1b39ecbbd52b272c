import csv
import json
import subprocess
import sys

from tests.support.waiting import wait_until

BATCH_COMMAND = [sys.executable, "-m", "streamface", "batch"]


def run_batch(*arguments, **options):
    command = [*BATCH_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def start_batch(*arguments):
    return subprocess.Popen(
        [*BATCH_COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )


def read_summary(directory):
    with open(directory / "summary.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_comparable_events(path):
    """Return the events of the file's complete lines, without `stats` events or `wall` times."""
    events = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
    return [event | {"wall": None} for event in events if event["type"] != "stats"]


def wait_while_running(condition, process):
    """Call `wait_until`, but fail immediately if `process` exits."""

    def check_condition():
        result = condition()
        assert result or process.poll() is None, process.stderr.read()
        return result

    return wait_until(check_condition, timeout_s=180)
