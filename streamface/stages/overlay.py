"""The stage that renders the overlay or blurs faces."""

from typing import Annotated, Literal

from msgspec import Meta

from streamface.frame import Face, Frame
from streamface.graph.stage import Stage

# Permissive limits: for blurring, a false positive is preferable to a missed face.
_BLUR_MIN_SCORE = 0.5


class OverlayStage(Stage):
    """Draw landmarks, pose axes and names on the image, or blur its faces."""

    needs = {"image"}
    uses = {"boxes", "landmarks", "pose", "normalized", "names", "people"}
    provides = {"overlay"}
    on_demand = True
    side_branch = True

    style: Annotated[
        Literal["landmarks", "blur", "blur-strangers"],
        Meta(description="blur-strangers blurs every face that has no name"),
    ] = "landmarks"
    axes: Annotated[bool, Meta(description="Draw each head's pose axes")] = True
    inset: Annotated[bool, Meta(description="Show faces before and after DL-IN, if it runs")] = True
    hold_s: Annotated[
        float, Meta(ge=0, le=60, description="How long a lost face's region stays blurred")
    ] = 3.0

    def open(self) -> None:
        if self.style == "landmarks":
            from streamface.drawing.overlay import OverlayRenderer

            self._renderer = OverlayRenderer(self.axes, self.inset)
        else:
            from streamface.detection.search import MIN_FACE_PX, ProposalDetector
            from streamface.drawing.blur import FaceBlurrer

            self._blurrer = FaceBlurrer(self.style == "blur-strangers", self.hold_s)
            # In a large image, a face below `detect`'s minimum size is still identifiable.
            self._detector = ProposalDetector(MIN_FACE_PX)

    def process(self, frame: Frame) -> None:
        if self.style == "landmarks":
            frame.overlay = self._renderer.render(frame)
        else:
            frame.overlay = self._blurrer.render(frame, self._detect_untracked_faces(frame))

    def _detect_untracked_faces(self, frame: Frame) -> list[Face]:
        """Detect on every frame: `detect` runs at intervals, and a new face must not be exposed."""
        from streamface.detection.search import compute_face_roi
        from streamface.detection.verification import measure_faces

        assert frame.image is not None
        gray = frame.image.gray
        tracked_rois = [compute_face_roi(face) for face in frame.faces]

        def exclude_tracked(faces: list[Face]) -> list[Face]:
            return [face for face in faces if not compute_face_roi(face).overlaps_any(tracked_rois)]

        proposals = self._detector.propose_faces(gray, None if frame.file else frame.t)
        faces = measure_faces(gray, exclude_tracked(proposals), _BLUR_MIN_SCORE)
        return exclude_tracked(faces)
