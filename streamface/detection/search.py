"""The search for new faces: scheduled by stream time, and limited to the region that changed."""

import math

import cv2
import numpy as np

from streamface.detection import proposal_network
from streamface.detection.defaults import SEARCH_INTERVAL_S
from streamface.detection.geometry import SMALLEST_SIDE_PX
from streamface.frame import Face
from streamface.imaging.roi import Roi
from streamface.jit.decorators import jit_compile

MIN_FACE_PX = 24
MIN_FACE_FRACTION = 1 / 20
# The smallest face's height in the first pyramid level.
_SEARCH_HEIGHT_PX = 13
# A still image is searched only once, so its threshold favours recall.
_MIN_VIDEO_SCORE, _MIN_STILL_SCORE = 0.25, 0.12
_FULL_SEARCH_INTERVAL_S = 2.0
_CHANGE_THRESHOLD_GRAY_LEVELS = 9
_REGION_MARGIN_PX = 24
_THUMBNAIL_SIZE = (32, 24)
# A ROI's side, divided by the geometric mean of the width and height of the face's box.
_ROI_SIDE_PER_BOX_SIDE = 1.4


def compute_face_roi(face: Face) -> Roi:
    """Return the landmark network's ROI for any detector's `face.box` and optional `face.roll`."""
    x, y, width, height = face.box
    side = _ROI_SIDE_PER_BOX_SIDE * math.sqrt(width * height)
    return Roi(x + width / 2, y + height / 2, side, math.radians(face.roll or 0))


def _create_proposal(x: float, y: float, roi_side: float, angle_rad: float, score: float) -> Face:
    box_side = roi_side / _ROI_SIDE_PER_BOX_SIDE
    box = (x - box_side / 2, y - box_side / 2, box_side, box_side)
    return Face(box, score, roll=math.degrees(angle_rad))


def get_min_face_px(image_shape: tuple[int, ...], min_face_px: int, is_still: bool) -> float:
    """Return `min_face_px` or, if it is 0, the default. A video's grows with its resolution."""
    fraction = 0 if is_still else MIN_FACE_FRACTION
    return min_face_px or max(MIN_FACE_PX, fraction * min(image_shape[:2]))


def _build_first_level(gray: np.ndarray, scale: float, is_still: bool) -> np.ndarray:
    height, width = (max(round(side * scale), 1) for side in gray.shape)
    if scale >= 0.45:
        return cv2.resize(gray, (width, height))
    # Area averaging of a large frame costs more than the network, so use 2x2 samples per pixel.
    if is_still:  # Interpolate the samples, because a still image is searched only once.
        samples = cv2.resize(gray, (2 * width, 2 * height))
        return cv2.resize(samples, (width, height), interpolation=cv2.INTER_AREA)
    row_indices = _compute_sample_indices(gray.shape[0], 2 * height)
    column_indices = _compute_sample_indices(gray.shape[1], 2 * width)
    return _average_2x2_samples(np.ascontiguousarray(gray[row_indices]), column_indices)


def _compute_sample_indices(length: int, sample_count: int) -> np.ndarray:
    """Return the central index of each of `sample_count` equal intervals of `length` pixels."""
    return (np.arange(1, 2 * sample_count, 2) * length // (2 * sample_count)).astype(np.uint32)


@jit_compile
def _average_2x2_samples(rows: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
    means = np.empty((len(rows) // 2, len(column_indices) // 2), np.uint8)
    sums = np.empty(rows.shape[1], np.uint16)
    for y in range(len(means)):
        for x in range(len(sums)):
            sums[x] = rows[2 * y, x] + rows[2 * y + 1, x]
        for x in range(means.shape[1]):
            means[y, x] = (sums[column_indices[2 * x]] + sums[column_indices[2 * x + 1]] + 2) >> 2
    return means


class ProposalDetector:
    """Proposes faces in the frames of one video, skipping regions that have not changed."""

    def __init__(self, min_face_px: int = 0) -> None:
        self._min_face_px = min_face_px
        self._previous_level: np.ndarray = np.zeros((0, 0), np.uint8)
        self._last_full_search_t = -math.inf

    def propose_faces(self, gray: np.ndarray, t: float | None = None) -> list[Face]:
        """Return approximate square boxes in descending score, including many false positives.

        `t` is the stream time. If it is None, `gray` is a still image and all of it is searched.
        """
        height, width = gray.shape
        scale = _SEARCH_HEIGHT_PX / get_min_face_px(gray.shape, self._min_face_px, t is None)
        level = _build_first_level(gray, scale, is_still=t is None)
        levels = []
        while min(level.shape) >= SMALLEST_SIDE_PX * 0.7:
            levels.append(level)
            level = cv2.resize(level, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        if not levels:
            return []
        # Change is measured in the second level, where downscaling has reduced sensor noise.
        left, top, right, bottom = self._find_changed_region(levels[min(1, len(levels) - 1)], t)
        if right <= left:
            return []
        cells, min_score = [], _MIN_STILL_SCORE if t is None else _MIN_VIDEO_SCORE
        for level in levels:
            level_height, level_width = level.shape
            x = max(int(left * level_width) - _REGION_MARGIN_PX, 0)
            y = max(int(top * level_height) - _REGION_MARGIN_PX, 0)
            end_x = int(right * level_width) + _REGION_MARGIN_PX
            end_y = int(bottom * level_height) + _REGION_MARGIN_PX
            region = level[y:end_y, x:end_x]
            level_scale = width / level_width, height / level_height
            cells.append(proposal_network.detect_in_level(region, min_score, (x, y), level_scale))
        merged_cells = proposal_network.merge_proposals(np.concatenate(cells))
        return [_create_proposal(*cell) for cell in merged_cells.tolist()]

    def _find_changed_region(self, level: np.ndarray, t: float | None) -> tuple[float, ...]:
        """Return left, top, right and bottom, as fractions of the image's size."""
        previous_level, self._previous_level = self._previous_level, level
        if (
            t is None
            or previous_level.shape != level.shape
            or t - self._last_full_search_t >= _FULL_SEARCH_INTERVAL_S
        ):
            self._last_full_search_t = -math.inf if t is None else t
            return 0, 0, 1, 1
        change_mask = cv2.absdiff(previous_level, level) > _CHANGE_THRESHOLD_GRAY_LEVELS
        x, y, width, height = cv2.boundingRect(change_mask.view(np.uint8))
        row_count, column_count = level.shape
        return x / column_count, y / row_count, (x + width) / column_count, (y + height) / row_count


class DetectionSchedule:
    """Selects the frames of a video to search: one per `interval_s`, and one at each scene cut."""

    def __init__(self, interval_s: float = SEARCH_INTERVAL_S) -> None:
        self._interval_s = interval_s
        self._last_search_t = self._previous_t = -math.inf
        self._thumbnail: np.ndarray = np.zeros(_THUMBNAIL_SIZE[::-1], np.uint8)
        self._mean_difference = 0.0

    def check_frame(self, gray: np.ndarray, t: float) -> tuple[bool, bool]:
        """Return whether to search this frame, and whether it starts a new scene."""
        scene_cut = self._detect_scene_cut(gray)
        frame_interval_s, self._previous_t = t - self._previous_t, t
        # Search now if waiting for the next frame would exceed `interval_s`.
        is_due = scene_cut or t + frame_interval_s >= self._last_search_t + self._interval_s
        if is_due:
            self._last_search_t = t
        return is_due, scene_cut

    def _detect_scene_cut(self, gray: np.ndarray) -> bool:
        previous_thumbnail, current_thumbnail = self._thumbnail, cv2.resize(gray, _THUMBNAIL_SIZE)
        self._thumbnail, previous_difference = current_thumbnail, self._mean_difference
        self._mean_difference = (
            cv2.norm(previous_thumbnail, current_thumbnail, cv2.NORM_L1) / previous_thumbnail.size
        )
        if self._previous_t == -math.inf:  # The first frame has no predecessor.
            self._mean_difference = 0.0
        if self._mean_difference < max(12, 2.5 * previous_difference):
            return False
        # A lighting change keeps the correlation high; a moving object leaves many pixels equal.
        previous_centred, current_centred = (
            previous_thumbnail - previous_thumbnail.mean(),
            current_thumbnail - current_thumbnail.mean(),
        )
        norm_product = np.linalg.norm(previous_centred) * np.linalg.norm(current_centred)
        correlation = (previous_centred * current_centred).sum() / (norm_product + 1)
        return bool(
            correlation < 0.6
            and (cv2.absdiff(previous_thumbnail, current_thumbnail) > 10).mean() > 0.55
        )
