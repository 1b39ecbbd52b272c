"""The head-pose stage."""

from typing import Annotated

import msgspec

from streamface.frame import Frame
from streamface.graph.stage import Stage


class PoseStage(Stage):
    """Estimate each face's yaw, pitch, roll and position with a piecewise linear model."""

    needs = {"landmarks"}
    provides = {"pose"}

    fov_deg: Annotated[
        float,
        msgspec.Meta(gt=0, lt=180, description="The camera's horizontal field of view."),
    ] = 60.0

    def open(self) -> None:
        from streamface.pose.estimator import PoseEstimator

        self._estimator = PoseEstimator(self.fov_deg)

    def process(self, frame: Frame) -> None:
        self._estimator.update(frame.faces, frame.width, frame.height, frame.t or 0.0)

    def track_ended(self, track: int) -> None:
        self._estimator.remove_track(track)
