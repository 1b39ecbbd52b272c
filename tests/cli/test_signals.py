import signal
from unittest.mock import Mock

import pytest

from streamface.cli import signals


@pytest.mark.parametrize(("delay_s", "expected_count"), [(0.01, 1), (1.0, 2)])
def test_repeated_signal_counts_only_after_the_interval(monkeypatch, delay_s, expected_count):
    run, clock = Mock(), Mock(return_value=100.0)
    monkeypatch.setattr(signals, "monotonic", clock)
    with signals.stop_on_signals(run) as received_signals:
        signal.raise_signal(signal.SIGTERM)
        clock.return_value += delay_s
        signal.raise_signal(signal.SIGTERM)
    assert run.stop.call_count == len(received_signals) == expected_count
