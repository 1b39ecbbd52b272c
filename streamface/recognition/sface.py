"""The default matcher: the SFace network, from OpenCV's model zoo."""

from functools import cache

import cv2
import numpy as np

from streamface.illumination.normalizer import TIGHT_CROP, estimate_correction_strength
from streamface.models.downloads import SFACE
from streamface.models.files import WEIGHTS_DIRECTORY, load_model
from streamface.models.inference import Session, open_session
from streamface.recognition.calibration import load_calibration
from streamface.recognition.gallery import MatcherId
from streamface.recognition.matcher import (
    Matcher,
    compute_revision,
    normalize_vector,
    suppress_directions,
)
from streamface.recognition.view import FaceView

COHORT_PATH = WEIGHTS_DIRECTORY / "crowd.npz"
KIND, VERSION = "crowd", 1
_UNUSED_INPUTS = slice(10_653_163, 10_660_729)
_DOC_STRING_TAG = 0x52
_SHADOW_GAMMA = 0.45


@cache
def load_network() -> Session:
    """Raises `ModelUnavailableError` if the file is not on this machine. Never downloads."""
    return open_session(remove_unused_inputs(SFACE.read()))


class SFaceMatcher(Matcher):
    embedding_size = key_size = 128
    can_pool = True

    def __init__(self) -> None:
        self._cohort_directions = load_model(COHORT_PATH, KIND, VERSION)["directions"]
        self.id = MatcherId("sface", compute_revision(self._cohort_directions))
        self._calibration = load_calibration()
        self.thresholds = self._calibration.thresholds

    def embed(self, view: FaceView) -> np.ndarray:
        return self.embed_crop(view.crop)

    def embed_crop(self, crop: np.ndarray) -> np.ndarray:
        # Raw embeddings of small children cluster, as do those of blurred faces.
        raw_embedding = self.run_network(apply_shadow_gamma(crop))
        return suppress_directions(raw_embedding, self._cohort_directions)

    def run_network(self, crop: np.ndarray) -> np.ndarray:
        """The unit-length output for an aligned BGR crop, without pre- or post-processing."""
        rgb = crop[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return normalize_vector(load_network().run(None, {"data": rgb})[0][0])

    def compute_similarity(self, probe: np.ndarray, enrolled_embeddings: np.ndarray) -> float:
        return float(
            self._calibration.remove_degradation(probe)
            @ self.compute_search_key(enrolled_embeddings)
        )

    def compute_search_key(self, enrolled_embeddings: np.ndarray) -> np.ndarray:
        return self._calibration.remove_degradation(super().compute_search_key(enrolled_embeddings))

    def get_threshold_offset(self, probe: np.ndarray, enrolled_embeddings: np.ndarray) -> float:
        return self._calibration.get_threshold_offset(
            probe, super().compute_search_key(enrolled_embeddings)
        )


def apply_shadow_gamma(crop: np.ndarray) -> np.ndarray:
    """Brighten a poorly lit crop. For SFace, this is more accurate and faster than DL-IN."""
    gray_face = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)[TIGHT_CROP]
    strength = estimate_correction_strength(gray_face)
    if not strength:
        return crop
    levels = np.arange(256)
    white_level = np.percentile(gray_face, 99)
    curve = 255 * np.minimum((levels + 1) / (white_level + 1), 1) ** _SHADOW_GAMMA
    return cv2.LUT(crop, np.rint(levels + strength * (curve - levels)).astype(np.uint8))


def remove_unused_inputs(model_bytes: bytes) -> bytes:
    """The pinned file lists its weights as graph inputs too, which ONNX Runtime rejects.

    They are overwritten with a blank doc string of the same length. Parsing the file instead would
    need the onnx package, which takes longer to import than the network takes to load.
    """
    length = _UNUSED_INPUTS.stop - _UNUSED_INPUTS.start - 3
    doc_string = bytes([_DOC_STRING_TAG, length & 0x7F | 0x80, length >> 7]) + b" " * length
    return model_bytes[: _UNUSED_INPUTS.start] + doc_string + model_bytes[_UNUSED_INPUTS.stop :]
