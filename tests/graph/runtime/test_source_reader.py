import time

from streamface.graph.planning.plan import Step
from streamface.graph.runtime.source_reader import SourceReader
from streamface.graph.stage import Context
from streamface.media.sources import Source


def test_restarted_reader_stops_at_the_original_end_s():
    step = Step("capture", "capture", {"end_s": 10.0}, {}, 60)
    source = Source("door", "lavfi:testsrc2=size=64x48:rate=20", "camera")
    # The previous worker read 200 frames, up to t = 9.82. A future wall time adds no downtime.
    position = [200, 9.82, time.time() + 3600]
    *_, last_frame, status = SourceReader(step, source, Context("door"), position).read_records()
    assert (last_frame.index, status.state, status.reason) == (203, "ended", None)
