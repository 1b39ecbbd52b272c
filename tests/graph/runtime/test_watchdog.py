from types import SimpleNamespace

import pytest

from streamface.graph.runtime.watchdog import (
    CHECK_INTERVAL_S,
    CLOSING,
    FIRST_FRAME,
    OPENING,
    Watchdog,
)

LATER_FRAME = 7


@pytest.mark.parametrize(
    ("call_id", "is_stopping", "expected_timeout_s"),
    [
        (OPENING, False, 300),
        (OPENING, True, 300),
        (CLOSING, True, 300),
        (FIRST_FRAME, False, 30),
        (FIRST_FRAME, True, 30),
        (LATER_FRAME, False, 30),
        (LATER_FRAME, True, 5),
    ],
)
def test_watchdog_reports_a_hang_at_the_timeout(call_id, is_stopping, expected_timeout_s):
    heartbeat = [0.0] * 3
    watchdog = Watchdog([SimpleNamespace(name="detect", timeout_s=30)], heartbeat)
    heartbeat[:2] = 0, call_id
    for _ in range(int(expected_timeout_s / CHECK_INTERVAL_S)):
        assert watchdog.detect_hang(is_stopping) is None
    assert f"'detect' hangs: it has spent {expected_timeout_s} s" in watchdog.detect_hang(
        is_stopping
    )
