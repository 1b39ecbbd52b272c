"""Polling for a condition that another thread or process makes true."""

import time

TIMEOUT_S = 60


def wait_until(condition, timeout_s=TIMEOUT_S):
    """Return the first true result of `condition`."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"timed out after {timeout_s} s"
        time.sleep(0.02)
    return result
