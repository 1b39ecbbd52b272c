import itertools

import pytest

from streamface.errors import StreamfaceError
from streamface.frame import Frame
from streamface.media.prefetch import prefetch_frames


@pytest.mark.parametrize("frame_count", [0, 1, 8, 51])
def test_prefetch_yields_every_frame_before_raising(frame_count):
    def generate_frames():
        yield from (Frame("clip", index) for index in range(frame_count))
        raise StreamfaceError("damaged")

    indices = []
    with pytest.raises(StreamfaceError, match="damaged"):
        for frame in prefetch_frames(generate_frames()):
            indices.append(frame.index)
    assert indices == list(range(frame_count))


@pytest.mark.parametrize(("side_px", "max_read_count"), [(100, 33), (4000, 5)])
def test_prefetch_bounds_read_ahead_and_closes_its_source(side_px, max_read_count):
    read_indices, close_calls = [], []

    def generate_frames():
        try:
            for index in itertools.count():
                read_indices.append(index)
                yield Frame("clip", index, width=side_px, height=side_px)
        finally:
            close_calls.append(True)

    prefetched_frames = prefetch_frames(generate_frames())
    assert next(prefetched_frames).index == 0
    prefetched_frames.close()
    assert close_calls
    assert len(read_indices) <= max_read_count
