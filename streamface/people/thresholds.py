"""Similarity thresholds for person ids. `python -m tools.evaluate.people calibrate` checks them."""

import math

import numpy as np

_BASE_THRESHOLD = 0.47
_INCREASE_PER_DECADE = 0.035
_INCREASE_AT_ZERO_QUALITY = 0.1
_MISMATCH_THRESHOLD = 0.4
_MISMATCH_DECREASE_AT_ZERO_QUALITY = 0.2

AMBIGUITY_MARGIN = 0.1
"""Within this distance of the match threshold, a decision requires more views."""


def get_match_threshold[T: (float, np.ndarray)](person_count: int, quality: T) -> T:
    """The threshold among `person_count` people. `quality` is the lower one of the two pools."""
    size_increase = _INCREASE_PER_DECADE * math.log10(max(person_count, 1))
    return _BASE_THRESHOLD + size_increase + _INCREASE_AT_ZERO_QUALITY * (1 - quality)


def get_mismatch_threshold(quality: float) -> float:
    """Below this, a view may not show the same person as the earlier views of its track."""
    return _MISMATCH_THRESHOLD - _MISMATCH_DECREASE_AT_ZERO_QUALITY * (1 - quality)
