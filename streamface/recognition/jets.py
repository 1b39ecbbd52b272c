"""The built-in matcher: Okada's recognition by pose-aligned Gabor jets (5.2, 7.2.5).

A generic piecewise linear model (PWLM) predicts the average face's jets for a pose. A person's
model is a second PWLM, of the residuals from that prediction. It is constant for one photo, and
depends on the pose for a clip.
"""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamface.gabor.jets import JET_SIZE, GaborBank
from streamface.illumination import model as illumination_model
from streamface.illumination.normalizer import normalize_aligned_crop
from streamface.imaging.alignment import ALIGNED_CROP_PX
from streamface.models.files import WEIGHTS_DIRECTORY, load_model
from streamface.pose import generic as generic_pose
from streamface.pose.angles import Pose
from streamface.pose.estimator import estimate_pose
from streamface.pose.pwlm import PWLM
from streamface.pose.samples import Samples
from streamface.recognition.gallery import MatcherId
from streamface.recognition.matcher import (
    Matcher,
    Thresholds,
    compute_revision,
    normalize_vector,
    suppress_directions,
)
from streamface.recognition.view import FaceView

MODEL_PATH = WEIGHTS_DIRECTORY / "jets.npz"
KIND, VERSION = "jets", 2
CENTERS_DEG = np.array([[0, 0], [-30, 0], [30, 0], [-60, 0], [60, 0], [0, -25], [0, 25]])
"""Yaw and pitch of the local models. The alignment of the crop removes the roll."""

# Each node is the midpoint of two landmarks. This covers the cheeks, and subsamples the lips.
_LANDMARK_NODES = [2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 22, 24, 26, 27, 28, 30, 31, 33, 35, 36]
_LANDMARK_NODES += [39, 42, 45, 48, 51, 54, 57]
_NODES = np.array([
    *zip(_LANDMARK_NODES, _LANDMARK_NODES, strict=True),
    (37, 40), (44, 47), (41, 31), (46, 35), (36, 3), (45, 13), (31, 3), (35, 13), (48, 4),
    (54, 12), (57, 8), (21, 22), (39, 31), (42, 35), (48, 31), (54, 35), (36, 1), (45, 15),
    (50, 32), (52, 34), (59, 6), (55, 10),
])  # fmt: skip
NODE_COUNT = len(_NODES)
_TEXTURE_SIZE = NODE_COUNT * JET_SIZE
# Half the standard sigma: a wider envelope would include the hair and the background.
_BANK = GaborBank(sigma=np.pi)


class JetGraph(NamedTuple):
    """The nodes of one view, or of several views stacked along axis 0."""

    jets: np.ndarray
    """(NODE_COUNT, 40)"""
    angles: np.ndarray
    shape: np.ndarray
    """(NODE_COUNT, 2)"""
    visible: np.ndarray


def extract_jet_graph(
    view: FaceView, dictionaries: illumination_model.Dictionaries | None = None
) -> JetGraph:
    """The jets are unit vectors of square-root Gabor magnitudes, computed after DL-IN."""
    yaw, pitch, _ = estimate_pose(view.shape)
    normalized_crop = normalize_aligned_crop(
        view.crop, Pose(yaw, pitch).angle_to(Pose()), dictionaries
    )
    nodes = view.shape[_NODES, :2].mean(axis=1)
    magnitudes = np.abs(_BANK.jets(normalized_crop, nodes)) + 1e-6
    jets = np.sqrt(magnitudes / magnitudes.sum(axis=1, keepdims=True))
    return JetGraph(
        jets, np.array([yaw, pitch]), nodes / ALIGNED_CROP_PX - 0.5, view.visible[_NODES].all(1)
    )


def compute_jet_residual(generic_model: PWLM, graph: JetGraph) -> np.ndarray:
    """The visible jets minus those of the generic model at the same pose, flattened."""
    generic_jets = generic_model.synthesize_texture(graph.angles)
    residual = (graph.jets - generic_jets) * graph.visible[..., None]
    return residual.reshape(*residual.shape[:-2], -1).astype(np.float32)


class JetMatcher(Matcher):
    key_size = _TEXTURE_SIZE
    embedding_size = _TEXTURE_SIZE + 2 + 3 * NODE_COUNT

    def __init__(self, dictionaries_path: Path | None = None) -> None:
        arrays = load_model(MODEL_PATH, KIND, VERSION)
        self._dictionaries = illumination_model.load_dictionaries(dictionaries_path)
        # An embedding depends on all three models.
        paths = (
            MODEL_PATH,
            dictionaries_path or illumination_model.MODEL_PATH,
            generic_pose.MODEL_PATH,
        )
        model_bytes = np.concatenate([np.fromfile(path, np.uint8) for path in paths])
        self.id = MatcherId("jets", compute_revision(model_bytes))
        self._generic_model = PWLM.from_arrays(arrays, "generic.")
        self._nuisance_directions = arrays["nuisances"].astype(np.float32)
        self.thresholds = Thresholds(*arrays["thresholds"].tolist())

    def embed(self, view: FaceView) -> np.ndarray:
        graph = extract_jet_graph(view, self._dictionaries)
        residual = compute_jet_residual(self._generic_model, graph)
        # The nuisance directions are intra-person variation: lighting, expression and camera.
        residual = suppress_directions(residual, self._nuisance_directions)
        return np.concatenate([residual, *map(np.ravel, graph[1:])], dtype=np.float32)

    def compute_similarity(self, probe: np.ndarray, enrolled_embeddings: np.ndarray) -> float:
        graph = _unpack_embeddings(probe)
        model = _fit_person_model(enrolled_embeddings.astype(np.float16, copy=False).tobytes())
        synthesized_jets = model.synthesize_texture(graph.angles)
        is_shared = graph.visible & synthesized_jets.any(axis=1)
        cosine = normalize_vector(graph.jets[is_shared].ravel()) @ normalize_vector(
            synthesized_jets[is_shared].ravel()
        )
        # With fewer shared nodes, a high cosine is more likely by chance.
        return float(
            cosine
            * np.sqrt(is_shared.mean())
            * np.linalg.norm(self.compute_search_key(enrolled_embeddings))
        )

    @classmethod
    def compute_search_key(cls, enrolled_embeddings: np.ndarray) -> np.ndarray:
        """The key's norm, which scales the similarities, decreases as the views differ more.

        The mean of diverse views retains the bias of the camera and the scene, as well as the
        identity. With a unit norm, impostors recorded in the same scene would match.
        """
        mean = enrolled_embeddings[:, : cls.key_size].mean(axis=0, dtype=np.float32)
        return mean / np.sqrt(np.linalg.norm(mean) + 1e-12)


def _unpack_embeddings(embeddings: np.ndarray) -> JetGraph:
    split_indices = np.cumsum([_TEXTURE_SIZE, 2, 2 * NODE_COUNT])
    jets, angles, shape, visible = np.split(embeddings.astype(np.float32), split_indices, axis=-1)
    node_shape = (*embeddings.shape[:-1], NODE_COUNT, -1)
    return JetGraph(jets.reshape(node_shape), angles, shape.reshape(node_shape), visible > 0)


@lru_cache(maxsize=256)
def _fit_person_model(embedding_bytes: bytes) -> PWLM:
    """A large `width` and `ridge` weight a few photos almost equally at any pose."""
    embeddings = np.frombuffer(embedding_bytes, np.float16).reshape(-1, JetMatcher.embedding_size)
    graphs = _unpack_embeddings(embeddings)
    samples = Samples(graphs.angles, graphs.shape, graphs.visible, graphs.jets)
    return PWLM.fit(samples, CENTERS_DEG, width=3, ridge=0.5)
