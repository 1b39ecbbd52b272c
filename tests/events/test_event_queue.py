import numpy as np

from streamface.events.event_queue import MIN_RETAINED_POSE_COUNT, EventQueue, ReceivedEvent
from tests.support.events import FrameFactory, make_track_start


def test_event_queue_preserves_order_and_drops_only_old_poses():
    rng, now_s = np.random.default_rng(0), 0.0
    event_queue = EventQueue(1.0, lambda: now_s)
    factories, sent_events, received_events = [FrameFactory("a"), FrameFactory("b")], [], []
    for step in range(2000):
        now_s += 0.02
        emitted = [make_track_start(step)] if rng.random() < 0.1 else []
        for event in factories[rng.integers(2)].make_frame(emit=emitted).events:
            sent_events.append(event)
            event_queue.put(ReceivedEvent("run", event))
        if step > 300 and rng.random() < 0.3:
            received_events.append(event_queue.get(0).event)
    now_s += 10
    received_events += [received.event for received in iter(lambda: event_queue.get(0), None)]

    received_ids = {id(event) for event in received_events}
    assert received_events == [event for event in sent_events if id(event) in received_ids]
    assert all(id(event) in received_ids for event in sent_events if event.type != "pose")
    for factory in factories:
        indices = [
            event.frame
            for event in received_events
            if event.type == "pose" and event.source == factory.source
        ]
        assert indices[0] == 0 and len(indices) < factory.index / 2
        assert indices[-MIN_RETAINED_POSE_COUNT] == factory.index + 1 - MIN_RETAINED_POSE_COUNT


def test_event_queue_keeps_a_burst_within_max_lag_s():
    event_queue, factory = EventQueue(1.0, lambda: 0.0), FrameFactory()
    for _ in range(500):
        event_queue.put(ReceivedEvent("run", factory.make_frame().events[0]))
    assert [received.event.frame for received in iter(lambda: event_queue.get(0), None)] == list(
        range(500)
    )
