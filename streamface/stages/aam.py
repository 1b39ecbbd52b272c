"""The stage that fits a user-trained landmark scheme."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from streamface.frame import Frame
from streamface.graph.planning.paths import INPUT_PATH
from streamface.graph.stage import Stage


class AamStage(Stage):
    """Fit an Active Appearance Model to each tracked face, and put its points in `extra.aam`."""

    needs = {"image", "landmarks"}
    provides = {"aam"}
    gray_only = True
    model: Annotated[Path, Meta(description="A model from `streamface train aam`."), INPUT_PATH]

    def open(self) -> None:
        from streamface.appearance.model import Aam

        self._model = Aam.load(self.model)

    def process(self, frame: Frame) -> None:
        assert frame.image is not None
        for face in frame.faces:
            if face.landmarks is not None:
                points, fit_error = self._model.fit(frame.image.gray, face.landmarks)
                face.extra["aam"] = points.round(2).tolist()
                face.extra["aam_error"] = round(fit_error, 3)
