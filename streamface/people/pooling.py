"""The quality-weighted mean of several embeddings of one person."""

from dataclasses import dataclass

import numpy as np

from streamface.recognition.matcher import normalize_vector


@dataclass(frozen=True)
class EmbeddingPool:
    embedding: np.ndarray
    """A unit vector."""
    weight: float
    """The sum of the views' qualities."""
    quality: float
    """The highest quality of a view."""
    view_count: int = 1

    @classmethod
    def from_view(cls, embedding: np.ndarray, quality: float) -> EmbeddingPool:
        return cls(embedding, quality, quality)

    def merge(self, other: EmbeddingPool) -> EmbeddingPool:
        return EmbeddingPool(
            normalize_vector(self.weight * self.embedding + other.weight * other.embedding),
            self.weight + other.weight,
            max(self.quality, other.quality),
            self.view_count + other.view_count,
        )

    def compute_similarity(self, other: EmbeddingPool) -> float:
        return float(self.embedding @ other.embedding)
