"""The quality-weighted mean of a track's recent embeddings, in which their noise averages out."""

from typing import NamedTuple

import numpy as np

from streamface.recognition.matcher import Matcher, normalize_vector

_DECAY_PER_VIEW = 0.8
_QUALITY_EXPONENT = 3


class ViewPool(NamedTuple):
    weighted_sum: np.ndarray
    view_count: int = 1

    @property
    def embedding(self) -> np.ndarray:
        return normalize_vector(self.weighted_sum)


def add_to_pool(
    pool: ViewPool | None, embedding: np.ndarray, quality: float, matcher: Matcher
) -> ViewPool:
    """A view that does not match `pool` starts a new one: the track may have changed person."""
    weighted_embedding = embedding * np.float32(quality**_QUALITY_EXPONENT)
    if pool is None:
        return ViewPool(weighted_embedding)
    if matcher.compute_similarity(embedding, pool.embedding[None]) < matcher.thresholds.base:
        return ViewPool(weighted_embedding)
    return ViewPool(_DECAY_PER_VIEW * pool.weighted_sum + weighted_embedding, pool.view_count + 1)
