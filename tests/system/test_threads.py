import itertools
import threading

import pytest

from streamface.system.threads import map_in_threads
from tests.support.waiting import TIMEOUT_S


def test_map_in_threads_preserves_order_and_reports_errors_per_item():
    results = dict(map_in_threads(lambda divisor: 12 // divisor, [3, 0, 4, 6], thread_count=2))
    assert list(results) == [3, 0, 4, 6]
    assert [results[divisor].result() for divisor in (3, 4, 6)] == [4, 3, 2]
    with pytest.raises(ZeroDivisionError):
        results[0].result()


def test_map_in_threads_runs_items_concurrently():
    barrier = threading.Barrier(3, timeout=TIMEOUT_S)
    results = map_in_threads(lambda _: barrier.wait(), range(3), thread_count=3)
    assert {future.result() for _, future in results} == {0, 1, 2}


def test_map_in_threads_limits_prefetching():
    started_items = []
    results = map_in_threads(started_items.append, itertools.count(), thread_count=2)
    next(results)
    results.close()
    assert max(started_items) <= 2
