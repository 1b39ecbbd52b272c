"""Coarse yaw classification of faces that are too small, noisy or dark for landmarks."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from streamface.frame import Frame
from streamface.graph.planning.paths import INPUT_PATH
from streamface.graph.stage import Stage


class CoarsePoseStage(Stage):
    """Put each face's view in `extra.view`: -90, -45, 0, 45 or 90, with the sign of yaw.

    The view is None if the box does not contain a face.
    """

    needs = {"image", "boxes"}
    uses = {"landmarks"}  # Tracking replaces the faces, so it must run first.
    provides = {"view"}
    gray_only = True
    method: Annotated[Literal["asrc", "dlsr"], Meta(description="The sparse classifier.")] = "asrc"
    model: Annotated[
        Path | None,
        Meta(description="A model with custom classes, from `streamface train coarse-pose`."),
        INPUT_PATH,
    ] = None
    reject_non_faces: Annotated[
        bool, Meta(description="Set the view to null if the box does not contain a face.")
    ] = True

    def open(self) -> None:
        from streamface.sparse.views import ViewModel

        built_in_model = ViewModel.load()
        self._model = replace(
            ViewModel.load(self.model) if self.model else built_in_model,
            verifier=built_in_model.verifier if self.reject_non_faces else None,
        )

    def process(self, frame: Frame) -> None:
        assert frame.image is not None
        boxes = [face.box for face in frame.faces]
        views = self._model.classify(frame.image.gray, boxes, self.method)
        for face, view in zip(frame.faces, views, strict=True):
            face.extra["view"] = view
