"""A source's current state and open tracks, accumulated from its events."""

import time

from streamface.events.schema import (
    VERSION,
    Event,
    IdentityEvent,
    PresentEvent,
    PresentTrack,
    State,
    StreamEvent,
    TrackEvent,
)


class Presence:
    """Accumulates the events of one source."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.state: State = "online"
        self.names: dict[int, str | None] = {}
        """The current name of each open track, by track id."""
        self._last_frame_index: int | None = None
        self._last_t: float | None = None

    def update(self, event: Event) -> None:
        self._last_frame_index, self._last_t = event.frame, event.t
        if isinstance(event, TrackEvent):
            if event.state == "start":
                self.names[event.track] = event.name
            else:
                self.names.pop(event.track, None)
        elif isinstance(event, IdentityEvent) and event.track in self.names:
            self.names[event.track] = event.name
        elif isinstance(event, StreamEvent):
            self.state = event.state

    def create_event(self, seq: int) -> PresentEvent:
        return PresentEvent(
            v=VERSION,
            source=self.source,
            seq=seq,
            frame=self._last_frame_index,
            t=self._last_t,
            wall=time.time(),
            state=self.state,
            tracks=[PresentTrack(track_id, name) for track_id, name in self.names.items()],
        )
