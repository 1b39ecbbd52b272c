"""The `detect` stage: face detection with the built-in proposal network."""

from typing import Annotated

from msgspec import Meta

from streamface.detection.defaults import SEARCH_INTERVAL_S
from streamface.frame import Face, Frame
from streamface.graph.stage import Stage
from streamface.imaging.image_buffer import ImageBuffer


class DetectStage(Stage):
    """Detects faces every `interval_s`, and at scene cuts."""

    needs = {"image"}
    provides = {"boxes"}
    gray_only = True

    interval_s: Annotated[float, Meta(ge=0, description="Maximum time between searches")] = (
        SEARCH_INTERVAL_S
    )
    min_face_px: Annotated[
        int, Meta(ge=0, description="Minimum face size; 0 means 24, or 1/20 of a larger video")
    ] = 0

    def open(self) -> None:
        from streamface.detection.search import DetectionSchedule, ProposalDetector

        self._schedule = DetectionSchedule(self.interval_s)
        self._detector = ProposalDetector(self.min_face_px)
        self._has_tracker = "landmarks" in self.context.provided
        self._detections: list[Face] = []

    def process(self, frame: Frame) -> None:
        assert frame.image is not None and frame.t is not None
        is_search_due = True
        if frame.file is None:
            is_search_due, frame.scene_cut = self._schedule.check_frame(frame.image.gray, frame.t)
        if is_search_due:
            self._detections = self.detect_boxes(
                frame.image, frame.t if frame.file is None else None
            )
        if not self._has_tracker:
            frame.faces = [Face(face.box, face.score) for face in self._detections]
        elif is_search_due:
            frame.faces = self._detections

    def detect_boxes(self, image: ImageBuffer, t: float | None) -> list[Face]:
        """Return unverified proposals if a tracker will verify them, otherwise verified faces."""
        if self._has_tracker:
            return self._detector.propose_faces(image.gray, t)
        from streamface.detection.verification import measure_faces

        return measure_faces(image.gray, self._detector.propose_faces(image.gray))
