import math

from streamface.frame import Frame
from streamface.graph.planning.plan import Step
from streamface.graph.runtime.source_reader import SourceReader
from streamface.graph.runtime.source_scheduler import SourceScheduler
from streamface.graph.stage import Context
from streamface.media.sources import Source
from tests.support.graph import PLUGINS_PATH
from tests.support.waiting import wait_until


def test_scheduler_serves_live_sources_in_round_robin_order(monkeypatch):
    monkeypatch.setattr("streamface.graph.runtime.frame_queue.MAX_WAIT_S", math.inf)
    step = Step("noise", f"{PLUGINS_PATH}:NoiseSource", {"count": 5, "fps": 1e6}, {}, 60)
    readers = [
        SourceReader(step, Source(name, "", "camera"), Context(), [0.0] * 3) for name in "abcd"
    ]
    scheduler = SourceScheduler(readers, None, lambda: None)
    scheduler.start()
    records = scheduler.iterate_records()
    next(records)
    wait_until(lambda: not scheduler._producers)
    frames = [record for record in records if isinstance(record, Frame)]
    assert [frame.index for frame in frames] == sorted(list(range(5)) * 4)
