"""A plugin that replaces the detector, with scikit-image's LBP cascade for frontal faces."""

import math

import streamface


class Cascade(streamface.Stage):
    """Find frontal faces with an LBP cascade."""

    needs = {"image"}
    provides = {"boxes"}
    interval_s: float = 0.5
    min_face_px: int = 60

    def open(self) -> None:
        from skimage import data, feature

        self.cascade = feature.Cascade(data.lbp_frontal_face_cascade_filename())
        self.next_detection_t = -math.inf

    def process(self, frame: streamface.Frame) -> None:
        # With a tracker, detect every `interval_s`. Without one, detect on every frame.
        is_tracked = "landmarks" in self.context.provided and not frame.file
        if is_tracked and frame.t < self.next_detection_t:
            return
        self.next_detection_t = frame.t + self.interval_s
        gray = frame.image.gray
        detections = self.cascade.detect_multi_scale(
            gray, 1.2, 1, (self.min_face_px, self.min_face_px), gray.shape
        )
        frame.faces = [
            streamface.Face((box["c"], box["r"], box["width"], box["height"])) for box in detections
        ]
