"""One face's track: Gabor phase measures its motion, and the network its absolute position.

The two are fused as in a Kalman filter. The variance grows as the face moves or deforms, and while
the face is occluded, the network's measurements get a low weight.
"""

import numpy as np

from streamface.detection.landmark_network import (
    LandmarkMeasurement,
    estimate_rotation,
    measure_landmarks,
    refine_landmarks,
)
from streamface.detection.verification import compute_visibility, create_face
from streamface.frame import Face
from streamface.imaging.landmarks import INNER, LEFT_EYE, MOUTH, POINT_COUNT, RIGHT_EYE
from streamface.imaging.roi import Roi, compute_landmark_roi
from streamface.jit.decorators import jit_compile
from streamface.tracking.correction import decay_display_offset, fuse_measurement
from streamface.tracking.discontinuity import detect_discontinuity
from streamface.tracking.jet_template import JetTemplate
from streamface.tracking.phase_tracker import PhaseTracker

_MAX_MEASUREMENT_INTERVAL_S = 0.6
_MIN_MEASUREMENT_INTERVAL_S = 0.05
# Variances are in units of the variance of one measurement of an unoccluded face.
_VARIANCE_PER_S = 0.1
_VARIANCE_PER_INNOVATION = 12.0
# The head rotation per frame, and the excess occlusion, that each add one unit of variance.
_UNIT_VARIANCE_ROTATION_RAD = 0.06
_UNIT_VARIANCE_OCCLUSION = 0.015
# Corrections are less noticeable while the head rotates, so the display offset decays faster.
_OFFSET_DECAY_PER_ROTATION_RAD = 40.0
_OCCLUSION_BASELINE_RISE_S = 8.0
_PHASE_FAILURE_INNOVATION = 0.15
_MAX_STABLE_MISMATCH = 0.04
# After a phase failure, a template similarity below these means that the face was replaced.
_REPLACEMENT_SIMILARITY = 0.7
_REPLACEMENT_SIMILARITY_IN_MOTION = 0.45
_MIN_FRONTAL_COSINE = 0.75
_NEGLIGIBLE_OCCLUSION = 0.02
_SIGNIFICANT_OCCLUSION = 0.1
_REFRESH_SCORE_PER_VISIBILITY_CHANGE = 0.08
_MIN_RETENTION_SCORE = 0.2
_MIN_MEAN_SCORE = 0.5
# Until one measurement exceeds _CONFIRMATION_SCORE, a track needs a higher mean score.
_CONFIRMATION_SCORE = 0.997
_MIN_UNCONFIRMED_MEAN_SCORE = 0.8

_REGION_MASKS = np.array(
    [np.eye(POINT_COUNT)[region].sum(0) for region in (LEFT_EYE, RIGHT_EYE, MOUTH, INNER)]
)
# Only the eyes' and the mouth's innovations add to the variance of individual points.
_REGION_TO_POINT_VARIANCE = _VARIANCE_PER_INNOVATION * _REGION_MASKS * [[1], [1], [1], [0]]


@jit_compile
def _update_innovations(
    mismatch: np.ndarray, visible: np.ndarray, baseline: np.ndarray, variance: np.ndarray
) -> tuple[float, float, float]:
    """Add each region's innovation, its mean `mismatch` in excess of `baseline`, to `variance`.

    Updates `baseline`. Returns the maximum innovation, then the inner face's innovation and
    mean mismatch.
    """
    max_innovation = innovation = mean_mismatch = 0.0
    for region in range(len(_REGION_MASKS)):
        mean_mismatch = point_count = visible_count = 0.0
        for point in range(POINT_COUNT):
            weight = _REGION_MASKS[region, point] * visible[point]
            mean_mismatch += weight * mismatch[point]
            point_count += _REGION_MASKS[region, point]
            visible_count += weight
        mean_mismatch /= max(visible_count, 0.3 * point_count)
        innovation = max(mean_mismatch - 2 * baseline[region] - 0.02, 0.0)
        max_innovation = max(max_innovation, innovation)
        variance[region] += innovation
        clipped_mismatch = min(mean_mismatch, 2 * baseline[region] + 0.01)
        baseline[region] += 0.1 * (clipped_mismatch - baseline[region])
    return max_innovation, innovation, mean_mismatch


def _average_inner_occlusion(occlusion: np.ndarray) -> float:
    return float(occlusion[INNER].sum()) / (INNER.stop - INNER.start)


class FaceTrack:
    motion_tracker_type = PhaseTracker

    points: np.ndarray
    """(68, 3) in image pixels."""
    roi: Roi
    visible: np.ndarray

    def __init__(
        self, track_id: int, gray: np.ndarray, measurement: LandmarkMeasurement, t: float
    ) -> None:
        self.track_id = track_id
        self.motion_tracker = self.motion_tracker_type(
            gray, compute_landmark_roi(measurement.points)
        )
        self._velocity_px_s = 0.0, 0.0
        self.is_replaced = False
        """Whether another face replaced this one between two consecutive frames."""
        self.is_occluded = False
        self.t = self._last_measurement_t = t
        self.score = self._mean_score = measurement.score
        self.is_confirmed = measurement.score > _CONFIRMATION_SCORE
        self._is_stable = False
        self._variance = 0.7
        self._region_variance = np.zeros(len(_REGION_MASKS))
        # The network runs when this reaches 1.
        self._refresh_score = 0.0
        self._angular_speed_rad_s = 0.0
        self._is_mirrored = False
        self._region_mismatch_baseline = np.zeros(len(_REGION_MASKS))
        self._point_mismatch_baseline = np.zeros(POINT_COUNT)
        # A new instance can take over a track id within one frame.
        self._is_discontinuous = True
        self._occlusion_baseline = _average_inner_occlusion(measurement.occlusion)
        # Corrections apply to `points` immediately. The output adds this decaying offset to
        # smooth them.
        self._display_offset = np.zeros((POINT_COUNT, 3))
        self._offset_decay_per_s = np.zeros(POINT_COUNT)
        self._set_points(gray, measurement.points, measurement.occlusion)
        self.key_template = self.get_template()

    def get_template(self) -> JetTemplate:
        return JetTemplate(self.motion_tracker.jets, self.visible, self._rotation)

    def rescale_points(self, scale_x: float, scale_y: float) -> None:
        """Adapt `points` and `roi` to a change of the video's resolution."""
        self.points = self.points * [scale_x, scale_y, scale_y]
        self.roi = compute_landmark_roi(self.points)

    def to_face(self, image_shape: tuple[int, ...]) -> Face:
        smoothed_points = self.points + self._display_offset
        face = create_face(smoothed_points, self.visible, self.score, image_shape, self.track_id)
        face.appearance_changed = self._is_discontinuous
        return face

    def process_frame(self, gray: np.ndarray, t: float) -> bool:
        """Track the face into the frame at stream time `t`. Returns False if it is lost."""
        elapsed_s = float(t - self.t)
        previous_points, previous_roi = self.points, self.roi
        previous_jets, was_stable = self.motion_tracker.jets, self._is_stable
        phase_failed = self._track_motion(gray, elapsed_s)
        extra_decay_per_s = _OFFSET_DECAY_PER_ROTATION_RAD * self._angular_speed_rad_s
        decay_display_offset(
            self._display_offset, self._offset_decay_per_s, extra_decay_per_s, elapsed_s
        )
        if phase_failed:
            previous_template = self.get_template()._replace(jets=previous_jets)
            is_tracked = self._reacquire_face(gray, t, previous_roi)
            similarity = previous_template.compute_similarity(self.get_template())
            threshold = _REPLACEMENT_SIMILARITY if was_stable else _REPLACEMENT_SIMILARITY_IN_MOTION
            # In profile, half of each jet's support is background.
            is_comparable = is_tracked and self._rotation[2, 2] > _MIN_FRONTAL_COSINE
            self.is_replaced = is_comparable and similarity is not None and similarity < threshold
        else:
            is_measurement_due = (
                self._refresh_score >= 1
                and t - self._last_measurement_t >= _MIN_MEASUREMENT_INTERVAL_S
            )
            is_tracked = not is_measurement_due or self._measure_face(gray, t)
        if is_tracked:
            self.t = t
        else:
            self.points, self.roi = previous_points, previous_roi
        return is_tracked

    def _track_motion(self, gray: np.ndarray, elapsed_s: float) -> bool:
        """Move `points` by Gabor phase. Returns True if phase tracking failed."""
        previous_roi, prediction_s = self.roi, 0.8 * min(elapsed_s, 0.1)
        x, y, side, angle_rad = previous_roi
        velocity_x, velocity_y = self._velocity_px_s
        predicted_roi = Roi(
            x + velocity_x * prediction_s, y + velocity_y * prediction_s, side, angle_rad
        )
        self.points, rotation_rad = self.motion_tracker.track_points(
            gray, self.points, previous_roi, predicted_roi, self.visible
        )
        self.roi = compute_landmark_roi(self.points)
        if elapsed_s > 0:
            self._velocity_px_s = (self.roi.x - x) / elapsed_s, (self.roi.y - y) / elapsed_s

        mismatch = self.motion_tracker.mismatch
        max_innovation, inner_innovation, inner_mismatch = _update_innovations(
            mismatch, self.visible, self._region_mismatch_baseline, self._region_variance
        )
        angular_speed_rad_s = rotation_rad / max(elapsed_s, 0.01)
        self._angular_speed_rad_s += 0.4 * (angular_speed_rad_s - self._angular_speed_rad_s)
        rotation_ratio = rotation_rad / _UNIT_VARIANCE_ROTATION_RAD
        self._variance += _VARIANCE_PER_S * elapsed_s + rotation_ratio**2 + 0.1 * rotation_ratio
        # High variance (a new track), rotation and innovation (a blink, an occlusion) each
        # shorten the interval to the next measurement.
        variance_factor = 1 + 3 * min(self._variance, 1) ** 2
        self._refresh_score += elapsed_s / _MAX_MEASUREMENT_INTERVAL_S * variance_factor
        self._refresh_score += 0.5 * rotation_ratio + 7 * max_innovation
        self._is_stable = inner_mismatch < _MAX_STABLE_MISMATCH
        phase_failed = inner_innovation > _PHASE_FAILURE_INNOVATION
        self._is_discontinuous = phase_failed or detect_discontinuity(
            mismatch, self.visible, self._point_mismatch_baseline
        )
        return phase_failed

    def _reacquire_face(self, gray: np.ndarray, t: float, previous_roi: Roi) -> bool:
        """Search `roi`, then `previous_roi`, with the network. Returns whether it found a face."""
        measurement = refine_landmarks(gray, self.roi, _MIN_MEAN_SCORE)
        measurement = measurement or refine_landmarks(gray, previous_roi, _MIN_MEAN_SCORE)
        if measurement is not None:
            self._last_measurement_t = t
            self._variance += 3
            self._apply_measurement(gray, measurement, phase_failed=True)
        return measurement is not None

    def _measure_face(self, gray: np.ndarray, t: float) -> bool:
        """Run the network once and correct `points`. Returns False if the score is too low."""
        self._is_mirrored = not self._is_mirrored
        measurement = measure_landmarks(gray, self.roi, self._is_mirrored)
        self._mean_score += 0.3 * (measurement.score - self._mean_score)
        self.is_confirmed |= measurement.score > _CONFIRMATION_SCORE
        min_mean_score = _MIN_MEAN_SCORE if self.is_confirmed else _MIN_UNCONFIRMED_MEAN_SCORE
        if measurement.score < _MIN_RETENTION_SCORE or self._mean_score < min_mean_score:
            return False
        deviation = _average_inner_occlusion(measurement.occlusion) - self._occlusion_baseline
        rise_rate = min((t - self._last_measurement_t) / _OCCLUSION_BASELINE_RISE_S, 1)
        self._occlusion_baseline += deviation * (rise_rate if deviation > 0 else 0.5)
        self._last_measurement_t = t
        self._apply_measurement(gray, measurement)
        return True

    def _compute_excess_occlusion(self, occlusion: np.ndarray) -> float:
        return max(_average_inner_occlusion(occlusion) - self._occlusion_baseline, 0.0)

    def _apply_measurement(
        self, gray: np.ndarray, measurement: LandmarkMeasurement, phase_failed: bool = False
    ) -> None:
        occlusion = measurement.occlusion
        excess_occlusion = self._compute_excess_occlusion(occlusion)
        if excess_occlusion > _NEGLIGIBLE_OCCLUSION and not phase_failed:
            occlusion = self.key_template.update_occlusion(self.get_template(), occlusion)
            excess_occlusion = self._compute_excess_occlusion(occlusion)
        self.is_occluded = excess_occlusion > _SIGNIFICANT_OCCLUSION
        occlusion_variance = (excess_occlusion / _UNIT_VARIANCE_OCCLUSION) ** 2
        gain = self._variance / (self._variance + 1 + occlusion_variance)
        residual_tolerance = 1.0 if phase_failed else 1.6 + 8 * excess_occlusion
        points, gain, max_local_gain = fuse_measurement(
            self.points, measurement.points, measurement.error_px, occlusion,
            self._region_variance @ _REGION_TO_POINT_VARIANCE, gain, residual_tolerance,
            excess_occlusion, self._display_offset, self._offset_decay_per_s,
        )  # fmt: skip
        self._region_variance *= 0.3
        self._variance *= 1 - gain
        self._refresh_score = 0.7 * max_local_gain**2
        self.score = measurement.score
        previous_visible = self.visible
        self._set_points(gray, points, occlusion)
        # A change of visibility indicates a moving occluder, so measure again sooner.
        changed_count = int(np.count_nonzero(self.visible != previous_visible))
        self._refresh_score += _REFRESH_SCORE_PER_VISIBILITY_CHANGE * changed_count
        if excess_occlusion <= _NEGLIGIBLE_OCCLUSION and not phase_failed:
            self.key_template = self.get_template()

    def _set_points(self, gray: np.ndarray, points: np.ndarray, occlusion: np.ndarray) -> None:
        """Replace `points`, and recompute the ROI, rotation, visibility and jets from them."""
        self.points, self.roi = points, compute_landmark_roi(points)
        self._rotation = estimate_rotation(points)
        self.visible = compute_visibility(self._rotation, occlusion)
        self.motion_tracker.reset_jets(gray, points, self.roi, self._rotation)
