"""A track, with the motion and appearance history that re-associates it after it is lost."""

import math
from dataclasses import dataclass

from streamface.imaging.roi import Roi
from streamface.tracking.jet_template import JetTemplate
from streamface.tracking.track import FaceTrack

_MATCH_SIMILARITY = 0.66
# A face that appears where a track was lost to an occluder is very likely the same face.
_MATCH_SIMILARITY_AFTER_OCCLUSION = 0.35
_MAX_EXTRAPOLATION_S = 2.0
# The limit of the normalized distance is otherwise 1, but a nearer, larger head can occlude a
# face over a long path.
_MAX_DISTANCE_BEHIND_FACE = 3.0


@dataclass(eq=False)
class TrackState:
    track: FaceTrack
    velocity_t: float
    """The stream time of the last `update_velocity`."""
    reference_roi: Roi
    """The track's ROI at `velocity_t`."""
    reference_template: JetTemplate
    """The key template at `velocity_t`, before the track could have drifted to another face."""
    velocity_px_s: tuple[float, float] = (0.0, 0.0)
    is_lost: bool = False
    is_behind_face: bool = False
    """Whether the track was lost because another face occluded it."""
    last_search_t: float = 0.0

    def update_velocity(self, t: float) -> None:
        roi, elapsed_s = self.track.roi, t - self.velocity_t
        dx, dy = roi.x - self.reference_roi.x, roi.y - self.reference_roi.y
        self.velocity_px_s = dx / elapsed_s, dy / elapsed_s
        self.velocity_t, self.reference_roi = t, roi
        self.reference_template = self.track.key_template

    def compute_similarity(self, track: FaceTrack) -> float | None:
        return self.reference_template.compute_similarity(track.get_template())

    def matches_template(self, track: FaceTrack) -> bool:
        return (self.compute_similarity(track) or 0) >= _MATCH_SIMILARITY

    def is_candidate(self, track: FaceTrack, t: float) -> bool:
        """Whether the newly detected `track` could be the face of this lost track."""
        distance = self._compute_normalized_distance(track.roi, t)
        if self.is_behind_face and distance < 1:
            return True  # Similarity is unreliable while the other face partly occludes this one.
        similarity = self.compute_similarity(track)
        was_occluded = self.track.is_occluded
        threshold = _MATCH_SIMILARITY_AFTER_OCCLUSION if was_occluded else _MATCH_SIMILARITY
        is_in_range = distance < (_MAX_DISTANCE_BEHIND_FACE if self.is_behind_face else 1)
        return is_in_range and (similarity is None or similarity >= threshold)

    def compute_association_cost(self, track: FaceTrack, t: float) -> float:
        """Return the cost of resuming this lost track with `track`. The lowest cost is chosen."""
        similarity = self.compute_similarity(track) or _MATCH_SIMILARITY
        return self._compute_normalized_distance(track.roi, t) - 3 * similarity

    def _compute_normalized_distance(self, roi: Roi, t: float) -> float:
        """Return the distance to `roi` from the last or the extrapolated ROI, whichever is less.

        The unit is a gating radius that grows with the time for which the track has been lost.
        """
        last_roi, lost_s = self.track.roi, t - self.track.t
        if abs(math.log(roi.side / last_roi.side)) > 0.55:
            return math.inf
        extrapolation_s = min(t - self.velocity_t, _MAX_EXTRAPOLATION_S)
        dx, dy = (velocity * extrapolation_s for velocity in self.velocity_px_s)
        predicted_roi = last_roi._replace(x=self.reference_roi.x + dx, y=self.reference_roi.y + dy)
        distance = min(map(roi.get_relative_distance, (last_roi, predicted_roi)))
        return distance / (0.7 + 0.3 * lost_s)
