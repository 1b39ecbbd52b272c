import numpy as np

from streamface.detection.landmark_network import measure_landmarks, refine_landmarks
from streamface.imaging.landmarks import INNER
from streamface.imaging.roi import Roi, compute_landmark_roi
from tests.support.scenes import render_head, render_scene

FACE_ROI = Roi(320, 180, 130)


def compute_mean_distance(first, second):
    return np.linalg.norm((first.points - second.points)[INNER, :2], axis=1).mean()


def test_measure_landmarks_maps_mirrored_output_back_to_same_points():
    direct, mirrored = (measure_landmarks(render_head(), FACE_ROI, flag) for flag in (False, True))
    assert 0 < compute_mean_distance(direct, mirrored) < 4


def test_refine_landmarks_converges_from_offset_roi():
    expected = refine_landmarks(render_head(), FACE_ROI, 0.8)
    actual = refine_landmarks(render_head(), Roi(335, 170, 150, 0.2), 0.8)
    assert compute_mean_distance(actual, expected) < 2


def test_refine_landmarks_returns_none_for_background_and_occupied_face():
    occupied_roi = compute_landmark_roi(refine_landmarks(render_head(), FACE_ROI, 0.8).points)
    assert refine_landmarks(render_head(), FACE_ROI, 0.8, [occupied_roi]) is None
    assert refine_landmarks(render_scene(), FACE_ROI, 0.8) is None
