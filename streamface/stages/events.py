"""The last analysis stage, which builds each frame's events."""

from collections import defaultdict

from streamface.events.builder import EventBuilder
from streamface.frame import Frame, SourceStatus
from streamface.graph.stage import Stage


class EventsStage(Stage):
    """Build the typed, sequence-numbered events that the outputs send."""

    provides = {"events"}
    emits = {"pose", "stats", "stream"}
    shared = True

    def open(self) -> None:
        self._builders: defaultdict[str, EventBuilder] = defaultdict(EventBuilder)

    def process(self, frame: Frame) -> None:
        frame.events = self._builders[frame.source].build_frame_events(frame)

    def stream_changed(self, status: SourceStatus) -> None:
        status.events = self._builders[status.source].build_status_events(status)
        if status.is_final:
            del self._builders[status.source]
