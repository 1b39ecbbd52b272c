from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from streamface.frame import Face, Frame
from streamface.graph.planning.paths import INPUT_PATH
from streamface.graph.stage import Stage


class NormalizeStage(Stage):
    """Samples aligned face crops, and applies DL-IN to them if a stage reads `normalized`."""

    needs = {"image", "landmarks"}
    uses = {"pose"}
    provides = {"crops", "normalized"}
    on_demand = True

    dictionaries: Annotated[
        Path | None,
        msgspec.Meta(
            description="A file from `streamface train illumination`. Default: the built-in one."
        ),
        INPUT_PATH,
    ] = None

    def open(self) -> None:
        from streamface.recognition.crop_sampler import CropSampler

        self._crop_sampler = CropSampler()
        self._normalize_face = (
            self._load_normalizer() if "normalized" in self.context.needed else None
        )

    def process(self, frame: Frame) -> None:
        assert frame.image is not None
        frame.dictionaries_path = str(self.dictionaries) if self.dictionaries else None
        self._crop_sampler.sample_crops(frame.faces, frame.image, frame.t or 0.0)
        if self._normalize_face:
            for face in frame.faces:
                face.normalized = self._normalize_face(face)

    def _load_normalizer(self) -> Callable[[Face], np.ndarray | None]:
        from streamface.illumination.model import load_dictionaries
        from streamface.illumination.normalizer import normalize_aligned_crop
        from streamface.recognition.quality import get_off_axis_angle_deg

        dictionaries = load_dictionaries(self.dictionaries)
        if self.context.live:  # Loads the compiled code before the first frame.
            dictionaries.relight(np.zeros((8, 7), np.uint8))

        def normalize_face(face: Face) -> np.ndarray | None:
            if face.crop is None:
                return None
            return normalize_aligned_crop(face.crop, get_off_axis_angle_deg(face), dictionaries)

        return normalize_face
