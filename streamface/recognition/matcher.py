"""The matcher interface, its thresholds, and vector helpers for its implementations."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamface.recognition.gallery import MatcherId
from streamface.recognition.view import FaceView

_SAME_SESSION_SIMILARITY = 0.8


@dataclass(frozen=True)
class Thresholds:
    """Similarity thresholds, which ship in or beside each matcher's model file."""

    base: float
    """The similarity that identifies one view in a gallery of one person."""
    per_decade: float
    """The increase of `base` per tenfold increase in independent comparisons."""
    margin: float
    """The minimum difference between the best and the second-best person's similarity."""
    retention: float
    """Below this, a view counts as a mismatch with the name that its track already has."""
    distinct: float = -1.0
    """Below this, two photos show different people. -1 if the matcher cannot determine that."""
    base_person_count: float = 1.0
    """The largest gallery for which `base` is sufficient."""

    def get_identification_threshold(self, person_count: int, attempt_count: int = 1) -> float:
        # Views of one track are correlated, so they count as at most 10 independent attempts.
        comparison_count = max(person_count / self.base_person_count, 1)
        comparison_count *= min(math.sqrt(attempt_count), 10)
        return self.base + self.per_decade * math.log10(comparison_count)

    def get_retention_threshold(self, best_similarity: float) -> float:
        """Interpolate from `retention` to `base` as a track's `best_similarity` rises.

        A high similarity implies the same camera and lighting, which raise impostor scores too.
        """
        return float(
            np.interp(
                best_similarity, [self.base, _SAME_SESSION_SIMILARITY], [self.retention, self.base]
            )
        )


class Matcher(ABC):
    """Embeds views, and compares a probe embedding with a person's enrolled embeddings.

    The first `key_size` values of an embedding are its search key, whose cosine similarity is
    sufficient to select candidates.
    """

    id: MatcherId
    thresholds: Thresholds
    embedding_size: int
    key_size: int
    can_pool = False
    """Whether a normalised sum of one person's embeddings is a valid probe."""

    @abstractmethod
    def embed(self, view: FaceView) -> np.ndarray:
        """Return a float32 vector of `embedding_size` values."""

    @abstractmethod
    def compute_similarity(self, probe: np.ndarray, enrolled_embeddings: np.ndarray) -> float:
        """From -1 to 1. `enrolled_embeddings` has the shape (view_count, embedding_size)."""

    def get_threshold_offset(self, probe: np.ndarray, enrolled_embeddings: np.ndarray) -> float:
        """The correction of the identification threshold for the image quality of both sides."""
        return 0.0

    def embed_all(self, views: Sequence[FaceView]) -> np.ndarray:
        return np.array([self.embed(view) for view in views])

    def compute_search_key(self, enrolled_embeddings: np.ndarray) -> np.ndarray:
        return normalize_vector(
            enrolled_embeddings[:, : self.key_size].sum(axis=0, dtype=np.float32)
        )


def normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / (math.sqrt(vector @ vector) + 1e-12)


def suppress_directions(vector: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Attenuate `vector` along the orthogonal rows of `directions`, and normalise it."""
    return normalize_vector(vector - (directions @ vector) @ directions)


def compute_revision(weights: np.ndarray) -> str:
    return f"{zlib.crc32(weights.tobytes()):08x}"
