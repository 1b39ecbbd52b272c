import math
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from streamface.media.timeline import Timeline

FRAME_INTERVALS = st.sampled_from([1e-3, 1 / 60, 1 / 25, 1.0])
ORIGINS = st.floats(-1e5, 1e5)
INTERVALS = st.lists(st.floats(1e-3, 100), max_size=50)
SETTINGS = settings(max_examples=200, deadline=None, database=None)


@seed(1)
@SETTINGS
@given(
    FRAME_INTERVALS,
    st.sampled_from([math.inf, 18.0]),
    st.lists(st.none() | ORIGINS | st.floats(0, 2), min_size=1, max_size=50),
)
def test_timeline_starts_at_zero_and_increases_for_any_timestamps(
    frame_interval_s, max_gap_s, timestamps
):
    times = list(map(Timeline(frame_interval_s, max_gap_s).add_timestamp, timestamps))
    assert times[0] == 0
    assert all(a < b for a, b in pairwise(times))


@seed(2)
@SETTINGS
@given(FRAME_INTERVALS, ORIGINS, INTERVALS)
def test_timeline_preserves_increasing_timestamps(frame_interval_s, origin_s, intervals):
    expected = list(accumulate(intervals, initial=0.0))
    timeline = Timeline(frame_interval_s)
    assert [timeline.add_timestamp(origin_s + t) for t in expected] == pytest.approx(
        expected, abs=1e-5
    )


@seed(3)
@SETTINGS
@given(FRAME_INTERVALS, INTERVALS, st.floats(1.01, 1e4), INTERVALS)
def test_timeline_advances_one_frame_interval_at_clock_reset(
    frame_interval_s, intervals_before, rewind_s, intervals_after
):
    timeline = Timeline(frame_interval_s)
    times = list(
        map(
            timeline.add_timestamp,
            accumulate([*intervals_before, -rewind_s, *intervals_after], initial=0.0),
        )
    )
    intervals = [b - a for a, b in pairwise(times)]
    assert intervals == pytest.approx(
        [*intervals_before, frame_interval_s, *intervals_after], abs=1e-5
    )
