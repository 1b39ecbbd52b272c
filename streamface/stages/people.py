"""The `people` stage: one id per person, across the tracks and sources of a run."""

import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from streamface.frame import Frame, SourceStatus
from streamface.graph.runtime.renumbering import get_first_track_id
from streamface.graph.stage import Stage

_RELOAD_INTERVAL_S = 1.0


class PeopleStage(Stage):
    """Assigns one id per person, across tracks, cuts and sources. `--with people` enables it."""

    needs = {"embeddings"}
    uses = {"names"}
    provides = {"people"}
    emits = {"identity"}
    on_demand = True
    shared = True
    sequential_files = True
    timeout_s = 660.0  # Storing a person waits while another process rewrites the visit log.

    max_people: Annotated[
        int,
        Meta(ge=1000, le=1_000_000, description="Above this, the least recently seen is forgotten"),
    ] = 20_000
    first_id: Annotated[
        int, Meta(ge=0, le=10**15, description="The first person id, without a visit log")
    ] = 1
    visit_log: Annotated[
        Path | None, Meta(description="Keeps the people across runs. `visits.path` sets it")
    ] = None

    def open(self) -> None:
        from streamface.people.assignment import PersonAssigner
        from streamface.people.identity_events import IdentityEventEmitter
        from streamface.people.person_index import PersonIndex
        from streamface.people.visit_log_people import VisitLogPersonStore

        self._store = VisitLogPersonStore(self.visit_log) if self.visit_log else None
        first_id = self.first_id + get_first_track_id(self.context.restarts)
        self._index = index = PersonIndex(self.max_people, first_id, self._store)
        self._assigners: dict[str, PersonAssigner] = defaultdict(lambda: PersonAssigner(index))
        self._emitters: dict[str, IdentityEventEmitter] = defaultdict(IdentityEventEmitter)
        self._reload_time_s = -math.inf

    def process(self, frame: Frame) -> None:
        if self._store and time.monotonic() - self._reload_time_s >= _RELOAD_INTERVAL_S:
            self._index.reload_changes()
            self._reload_time_s = time.monotonic()
        self._assigners[frame.source].assign_people(frame.faces, is_still=frame.file is not None)
        self._emitters[frame.source].emit_events(frame)
        self._remove_ended_tracks(frame)

    def stream_changed(self, status: SourceStatus) -> None:
        if status.state != "online":  # A restarted tracker cannot report its ended tracks.
            self._assigners.pop(status.source, None)
            self._emitters.pop(status.source, None)

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _remove_ended_tracks(self, frame: Frame) -> None:
        """`track_ended` does not identify the source, which a shared stage needs."""
        for track_id in frame.ended_tracks:
            self._assigners[frame.source].remove_track(track_id)
            self._emitters[frame.source].remove_track(track_id)
