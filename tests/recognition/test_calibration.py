import numpy as np
import pytest

from streamface.recognition.calibration import Calibration, load_calibration
from streamface.recognition.sface import SFaceMatcher
from streamface.recognition.view_pool import add_to_pool
from tests.support.recognition import CosineMatcher

AXES = np.eye(8, dtype=np.float32)


def test_threshold_offset_interpolates_both_degradations():
    offsets = np.array([[0, -0.02], [-0.02, 0.06]])
    calibration = Calibration(CosineMatcher.thresholds, AXES[:1], np.array([0, 1]), offsets)
    assert calibration.get_threshold_offset(AXES[1], AXES[0]) == pytest.approx(-0.02)
    assert calibration.get_threshold_offset(AXES[0], AXES[0]) == pytest.approx(0.06)
    assert calibration.get_threshold_offset(AXES[0] / 2, AXES[0]) == pytest.approx(0.02)


def test_sface_similarity_ignores_shared_degradation():
    calibration, matcher = load_calibration(), SFaceMatcher()
    identities = map(calibration.remove_degradation, np.random.default_rng(0).normal(size=(2, 128)))
    first, second = (0.6 * identity + 0.8 * calibration.directions[0] for identity in identities)
    assert first @ second > matcher.thresholds.base
    assert matcher.compute_similarity(first, second[None]) < matcher.thresholds.retention


def test_pool_weights_views_by_quality():
    poor_view, good_view = 0.8 * AXES[0] + 0.6 * AXES[1], AXES[0]
    pool = None
    for embedding, quality in ((good_view, 0.9), (poor_view, 0.3), (poor_view, 0.3)):
        pool = add_to_pool(pool, embedding, quality, CosineMatcher())
    assert pool.view_count == 3
    assert 0.99 < pool.embedding @ good_view < 1


def test_pool_restarts_at_a_view_of_another_person():
    pool = add_to_pool(None, AXES[0], 1, CosineMatcher())
    pool = add_to_pool(pool, AXES[1], 0.3, CosineMatcher())
    assert pool.view_count == 1
    assert pool.embedding == pytest.approx(AXES[1])
