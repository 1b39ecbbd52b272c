"""The life cycle of one video's tracks: start, loss, re-association and end."""

import itertools
from functools import cache

import numpy as np

from streamface.detection.defaults import MAX_FACES, MIN_SCORE
from streamface.detection.landmark_network import (
    CROP_PX,
    LandmarkMeasurement,
    measure_landmarks,
    refine_landmarks,
)
from streamface.detection.search import compute_face_roi
from streamface.detection.verification import measure_faces, verify_proposals
from streamface.frame import Face
from streamface.imaging.roi import Roi
from streamface.tracking.rejected_regions import RejectedRegions
from streamface.tracking.track import FaceTrack
from streamface.tracking.track_state import TrackState

# An occlusion of up to 3 s, plus one search interval in which to detect the face again.
LOST_TRACK_TIMEOUT_S = 3.3
_REDETECTION_INTERVAL_S = 0.1
# A lost track is prior evidence of a face, so resuming it needs a lower score than starting one.
_MIN_REDETECTION_SCORE = 0.75
# Every searched frame can yield a false positive, so a new track in a video needs 1 - score to be
# at most this fraction of 1 - min_score.
_VIDEO_FALSE_POSITIVE_FRACTION = 0.1
_VELOCITY_INTERVAL_S = 0.5
# Distances between ROI centres, in ROI sides.
_OVERLAP_DISTANCE = 0.6
_BEHIND_FACE_DISTANCE = 0.8
_UNASSIGNED_TRACK_ID = -1


class TrackManager:
    """Tracks faces from a detector's proposals.

    `started_ids` and `ended_ids` list the tracks that the latest frame started and ended.
    """

    def __init__(
        self, min_score: float = MIN_SCORE, max_faces: int = MAX_FACES, first_track_id: int = 0
    ) -> None:
        self._track_ids = itertools.count(first_track_id)
        self.started_ids: list[int] = []
        self.ended_ids: list[int] = []
        self._min_score, self._max_faces = min_score, max_faces
        self._states: list[TrackState] = []
        self._rejected_regions = RejectedRegions()
        self._image_shape: tuple[int, ...] = ()

    def end_all_tracks(self) -> list[int]:
        """Remove every track, and return their ids."""
        track_ids = [state.track.track_id for state in self._states]
        self._states, self._rejected_regions = [], RejectedRegions()
        return track_ids

    def process_frame(
        self, gray: np.ndarray, t: float, proposals: list[Face], scene_cut: bool
    ) -> list[Face]:
        """Return the frame's visible faces. `proposals` is empty if it was not searched."""
        self.started_ids, self.ended_ids = [], self.end_all_tracks() if scene_cut else []
        if gray.shape != self._image_shape:
            for state in self._states:
                state.track.rescale_points(
                    gray.shape[1] / self._image_shape[1], gray.shape[0] / self._image_shape[0]
                )
            self._image_shape = gray.shape
        for state in self._get_active_states():
            self._advance_track(state, gray, t)
        if len(self._states) > 1:
            self._mark_duplicates_lost()
        for state in [state for state in self._states if state.is_lost]:
            if t - state.track.t > LOST_TRACK_TIMEOUT_S:
                self._end_track(state)
            elif t - state.last_search_t >= _REDETECTION_INTERVAL_S:
                state.last_search_t = t
                self._redetect_face(state.track.roi, gray, t)
        if proposals:
            self._process_proposals(gray, t, proposals)
        return [state.track.to_face(gray.shape) for state in self._states if not state.is_lost]

    def process_still(self, gray: np.ndarray, proposals: list[Face]) -> list[Face]:
        """Return a still image's faces. Each gets a track that starts and ends in this call."""
        faces = measure_faces(gray, proposals, self._min_score, self._max_faces)
        self.started_ids = self.ended_ids = [next(self._track_ids) for _ in faces]
        for face, track_id in zip(faces, self.started_ids, strict=True):
            face.track = track_id
        return faces

    def _advance_track(self, state: TrackState, gray: np.ndarray, t: float) -> None:
        track = state.track
        is_tracked = t - track.t <= LOST_TRACK_TIMEOUT_S and track.process_frame(gray, t)
        if not is_tracked or (track.is_replaced and self._has_neighbor(track)):
            state.is_lost, state.last_search_t = True, t
            state.is_behind_face = self._has_neighbor(track, _BEHIND_FACE_DISTANCE)
        elif track.is_replaced:
            self._end_track(state)
            self._redetect_face(track.roi, gray, t)
        elif t - state.velocity_t >= _VELOCITY_INTERVAL_S and not self._has_neighbor(track):
            state.update_velocity(t)

    def _end_track(self, state: TrackState) -> None:
        self._states.remove(state)
        self.ended_ids.append(state.track.track_id)

    def _get_active_states(self) -> list[TrackState]:
        return [state for state in self._states if not state.is_lost]

    def _get_active_rois(self) -> list[Roi]:
        return [state.track.roi for state in self._get_active_states()]

    def _has_neighbor(self, track: FaceTrack, max_distance: float = _OVERLAP_DISTANCE) -> bool:
        """Whether another active track, which could occlude `track`, is within `max_distance`."""
        return any(
            track.roi.get_relative_distance(state.track.roi) < max_distance
            for state in self._states
            if not state.is_lost and state.track is not track
        )

    def _mark_duplicates_lost(self) -> None:
        """Of two tracks on one face, mark the one that matches its own template less as lost.

        When one face passes behind another, both tracks can converge on the face in front.
        """
        active_states = sorted(self._get_active_states(), key=lambda state: state.track.roi.x)
        for index, first_state in enumerate(active_states):
            roi = first_state.track.roi
            for second_state in active_states[index + 1 :]:
                if second_state.track.roi.x - roi.x > roi.side:
                    break
                if not (first_state.is_lost or second_state.is_lost) and roi.is_same_face(
                    second_state.track.roi
                ):
                    duplicate = min(
                        first_state,
                        second_state,
                        key=lambda state: state.compute_similarity(state.track) or 0,
                    )
                    duplicate.is_lost = duplicate.is_behind_face = True

    def _redetect_face(self, roi: Roi, gray: np.ndarray, t: float) -> None:
        """Run the landmark network on a track's last `roi`. Unlike proposals, any roll works."""
        active_rois = self._get_active_rois()
        if not roi.overlaps_any(active_rois) and (
            measurement := refine_landmarks(gray, roi, _MIN_REDETECTION_SCORE, active_rois)
        ):
            self._associate_measurement(gray, measurement, t)

    def _process_proposals(self, gray: np.ndarray, t: float, proposals: list[Face]) -> None:
        active_rois = self._get_active_rois()
        scores = {compute_face_roi(proposal): proposal.score for proposal in proposals}
        untracked_scores = {
            roi: score for roi, score in scores.items() if not roi.overlaps_any(active_rois)
        }
        rois = self._rejected_regions.filter_proposals(gray, untracked_scores, t)
        max_new_faces = self._max_faces - len(active_rois)
        min_score = min(self._min_score, _MIN_REDETECTION_SCORE)
        measurements, rejected_rois = verify_proposals(
            gray, rois, active_rois, min_score, max_new_faces
        )
        for roi in rejected_rois:
            self._rejected_regions.add_rejection(gray, roi, scores[roi], t)
        for measurement in measurements:
            self._associate_measurement(gray, measurement, t)

    def _associate_measurement(
        self, gray: np.ndarray, measurement: LandmarkMeasurement, t: float
    ) -> None:
        """Resume the lost track that matches `measurement` best, or start a new track."""
        track = FaceTrack(_UNASSIGNED_TRACK_ID, gray, measurement, t)
        candidates = [
            state for state in self._states if state.is_lost and state.is_candidate(track, t)
        ]
        if candidates and self._has_neighbor(track):
            # A face that another partly occludes is easily misassociated. Defer the decision
            # until it matches a template or the faces have separated.
            candidates = [state for state in candidates if state.matches_template(track)]
            if not candidates:
                return
        if candidates:
            state = min(candidates, key=lambda state: state.compute_association_cost(track, t))
            track.track_id, track.is_confirmed = state.track.track_id, state.track.is_confirmed
            state.track, state.is_lost = track, False
        elif 1 - measurement.score <= _VIDEO_FALSE_POSITIVE_FRACTION * (1 - self._min_score):
            track.track_id = next(self._track_ids)
            self.started_ids.append(track.track_id)
            self._states.append(TrackState(track, t, track.roi, track.key_template))


@cache
def warm_up_tracker() -> None:
    """Load the landmark network and the compiled functions, to cut the first face's latency."""
    blank_image = np.zeros((CROP_PX, CROP_PX), np.uint8)
    measurement = measure_landmarks(blank_image, Roi(CROP_PX / 2, CROP_PX / 2, CROP_PX))
    FaceTrack(_UNASSIGNED_TRACK_ID, blank_image, measurement, 0).process_frame(blank_image, 0)
