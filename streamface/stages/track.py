"""The `track` stage: converts a detector's boxes to tracks with 68 landmarks."""

import logging
from typing import Annotated

from msgspec import Meta

from streamface.detection.defaults import MAX_FACES, MIN_SCORE
from streamface.frame import Frame, SourceRecord, SourceStatus
from streamface.graph.runtime.renumbering import get_first_track_id
from streamface.graph.stage import Stage

log = logging.getLogger(__name__)


class TrackStage(Stage):
    """Tracks 68 landmarks per face by Gabor phase, with periodic corrections by a network."""

    needs = {"image", "boxes"}
    provides = {"landmarks"}
    emits = {"track"}
    gray_only = True

    min_score: Annotated[float, Meta(gt=0, lt=1, description="Minimum score of a new face")] = (
        MIN_SCORE
    )
    max_faces: Annotated[
        int, Meta(ge=1, le=10_000, description="Maximum number of faces per frame")
    ] = MAX_FACES

    def open(self) -> None:
        from streamface.tracking.track_manager import TrackManager, warm_up_tracker

        if self.context.live:
            warm_up_tracker()
        first_track_id = get_first_track_id(self.context.restarts)
        self._track_manager = TrackManager(self.min_score, self.max_faces, first_track_id)
        self._has_reported_limit = False

    def process(self, frame: Frame) -> None:
        assert frame.image is not None and frame.t is not None
        track_manager, gray = self._track_manager, frame.image.gray
        if frame.file is None:
            frame.faces = track_manager.process_frame(gray, frame.t, frame.faces, frame.scene_cut)
        else:
            frame.faces = track_manager.process_still(gray, frame.faces)
        if len(frame.faces) >= self.max_faces and not self._has_reported_limit:
            self._has_reported_limit = True
            log.warning(
                "%s: track.max_faces=%d was reached, and further faces are not reported.",
                frame.source,
                self.max_faces,
            )
        for track_id in track_manager.started_ids:
            frame.emit("track", state="start", track=track_id, name=None)
        _report_ended_tracks(frame, track_manager.ended_ids)

    def stream_changed(self, status: SourceStatus) -> None:
        if status.state != "online":
            _report_ended_tracks(status, self._track_manager.end_all_tracks())


def _report_ended_tracks(record: SourceRecord, track_ids: list[int]) -> None:
    record.ended_tracks += track_ids
    for track_id in track_ids:
        record.emit("track", state="end", track=track_id, name=None)
