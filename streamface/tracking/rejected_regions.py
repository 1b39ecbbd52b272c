"""A cache of the ROIs that the landmark network rejected, to avoid evaluating them repeatedly."""

from typing import NamedTuple

import cv2
import numpy as np

from streamface.imaging.roi import Roi, crop_roi

# A rejection applies for this long if the region's pixels do not change.
_EXPIRY_S = 10.0
# If they change, it applies for a backoff time that doubles with each rejection of the region,
# for example next to a person who keeps moving.
_INITIAL_BACKOFF_S, _MAX_BACKOFF_S = 1.0, 4.0
# In a region that has changed, a proposal with this score bypasses the backoff.
_BACKOFF_BYPASS_SCORE = 0.7
_PATCH_PX = 12
_CHANGE_THRESHOLD_GRAY_LEVELS = 3.0


class _Rejection(NamedTuple):
    roi: Roi
    score: float
    t: float
    patch: np.ndarray
    backoff_s: float

    def matches_roi(self, roi: Roi) -> bool:
        return abs(self.roi.x - roi.x) < 0.2 * self.roi.side and self.roi.is_same_face(roi)

    def suppresses_proposal(self, gray: np.ndarray, score: float, t: float) -> bool:
        if t - self.t < self.backoff_s and score < min(self.score + 0.15, _BACKOFF_BYPASS_SCORE):
            return True
        difference = cv2.norm(crop_roi(gray, self.roi, _PATCH_PX), self.patch, cv2.NORM_L1)
        is_unchanged = difference < _CHANGE_THRESHOLD_GRAY_LEVELS * self.patch.size
        return is_unchanged and score < self.score + 0.3


class RejectedRegions:
    def __init__(self) -> None:
        self._rejections: list[_Rejection] = []

    def add_rejection(self, gray: np.ndarray, roi: Roi, score: float, t: float) -> None:
        """Record that the proposal at `roi`, which had this `score`, contains no face."""
        backoffs_s = [entry.backoff_s for entry in self._rejections if entry.matches_roi(roi)]
        backoff_s = min(2 * max(backoffs_s), _MAX_BACKOFF_S) if backoffs_s else _INITIAL_BACKOFF_S
        self._rejections = [entry for entry in self._rejections if not entry.matches_roi(roi)]
        self._rejections.append(
            _Rejection(roi, score, t, crop_roi(gray, roi, _PATCH_PX), backoff_s)
        )

    def filter_proposals(self, gray: np.ndarray, scores: dict[Roi, float], t: float) -> list[Roi]:
        """Return the ROIs in `scores` that no recorded rejection suppresses."""
        self._rejections = [entry for entry in self._rejections if t - entry.t < _EXPIRY_S]
        return [
            roi
            for roi, score in scores.items()
            if not any(
                entry.matches_roi(roi) and entry.suppresses_proposal(gray, score, t)
                for entry in self._rejections
            )
        ]
