import numpy as np
import pytest

from streamface.detection.search import DetectionSchedule, ProposalDetector, compute_face_roi
from tests.support.scenes import render_head, render_scene

RAMP = np.tile(np.linspace(0, 255, 640).astype(np.uint8), (360, 1))


def test_proposal_detector_ranks_face_first():
    roi = compute_face_roi(ProposalDetector().propose_faces(render_head(x=200, y=150))[0])
    assert (roi.x, roi.y) == pytest.approx((200, 150), abs=15)


def test_proposal_detector_skips_unchanged_frames_until_next_full_search():
    detector, image = ProposalDetector(), render_head()
    has_proposals = [bool(detector.propose_faces(image, t)) for t in (0, 0.3, 1.9, 2.0)]
    assert has_proposals == [True, False, False, True]


def test_proposal_detector_searches_changed_region():
    detector = ProposalDetector()
    detector.propose_faces(render_scene(), 0)
    roi = compute_face_roi(detector.propose_faces(render_head(x=520, y=250), 0.3)[0])
    assert (roi.x, roi.y) == pytest.approx((520, 250), abs=15)


@pytest.mark.parametrize(("fps", "expected_step"), [(2, 1), (10, 3), (25, 7), (60, 18)])
def test_detection_schedule_uses_longest_step_within_interval(fps, expected_step):
    schedule = DetectionSchedule(interval_s=0.31)
    due_indices = [index for index in range(60) if schedule.check_frame(RAMP, index / fps)[0]]
    assert due_indices == list(range(0, 60, expected_step))


@pytest.mark.parametrize(
    ("next_image", "is_cut"),
    [(RAMP[:, ::-1].copy(), True), (RAMP // 3, False)],
    ids=["new_content", "brightness_change"],
)
def test_detection_schedule_reports_scene_cut_only_for_new_content(next_image, is_cut):
    schedule = DetectionSchedule()
    assert schedule.check_frame(RAMP, 0) == (True, False)
    assert schedule.check_frame(next_image, 0.04) == (is_cut, is_cut)
