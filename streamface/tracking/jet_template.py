"""A face's jets in one frame, as an appearance template.

Comparison with the template of the last unoccluded frame shows which points have become occluded,
and whether another face has replaced the tracked one.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from streamface.face_shape import load_face_shape

# Brows, nose and eyes: speech and smiling change these least.
_UPPER_FACE = slice(17, 48)
_MIN_COMMON_POINTS = 25
_BLUR_COMPENSATION = 0.15
_MIN_VIEW_DIRECTION_COSINE = 0.95
_SMOOTHING_SIGMA_MM = 9.0
# At this similarity, a point's odds of occlusion stay unchanged.
_NEUTRAL_SIMILARITY = 0.6
_LOG_ODDS_PER_SIMILARITY = 6.0


@cache
def _build_smoothing_matrix() -> np.ndarray:
    """Return (68, 68) Gaussian weights that average a value over each point's neighbours."""
    mean_mm = load_face_shape().mean_mm
    weights = np.exp(-((mean_mm[:, None] - mean_mm) ** 2).sum(2) / (2 * _SMOOTHING_SIGMA_MM**2))
    return weights / weights.sum(1, keepdims=True)


class JetTemplate(NamedTuple):
    jets: np.ndarray
    """(levels, components, 68)."""
    visible: np.ndarray
    rotation: np.ndarray

    def _compute_point_similarities(self, other: JetTemplate) -> np.ndarray | None:
        if self.rotation[2] @ other.rotation[2] < _MIN_VIEW_DIRECTION_COSINE:
            return None
        jets, other_jets = self.jets[:2], other.jets[:2]
        energy_products = (jets * jets).sum(1) * (other_jets * other_jets).sum(1)
        return ((jets * other_jets).sum(1) / np.sqrt(energy_products + 1e-6)).mean(0)

    def _compute_sharpness(self) -> float:
        fine_energy, middle_energy = np.square(self.jets[:2, :, _UPPER_FACE]).sum((1, 2)) + 1
        return float(fine_energy / middle_energy)

    def compute_similarity(self, other: JetTemplate) -> float | None:
        """Return about 1 for the same face, or None if pose or occlusion prevents a comparison."""
        visible_in_both = (self.visible & other.visible)[_UPPER_FACE]
        similarities = self._compute_point_similarities(other)
        if similarities is None or visible_in_both.sum() < _MIN_COMMON_POINTS:
            return None
        mean_similarity = float(similarities[_UPPER_FACE][visible_in_both].mean())
        relative_blur = abs(math.log(self._compute_sharpness() / other._compute_sharpness()))
        return mean_similarity + _BLUR_COMPENSATION * relative_blur

    def update_occlusion(self, current_template: JetTemplate, occlusion: np.ndarray) -> np.ndarray:
        """Return `occlusion`, raised where `current_template` differs, and lowered elsewhere."""
        similarities = self._compute_point_similarities(current_template)
        if similarities is None:
            return occlusion
        occlusion_evidence = (
            _NEUTRAL_SIMILARITY - _build_smoothing_matrix() @ similarities
        ) * self.visible
        weighted_occlusion = occlusion * np.exp(_LOG_ODDS_PER_SIMILARITY * occlusion_evidence)
        return weighted_occlusion / (weighted_occlusion + 1 - occlusion)
