import numpy as np
import pytest

from streamface.detection.verification import find_faces
from streamface.imaging.roi import compute_landmark_roi
from streamface.tracking.phase_tracker import PhaseTracker
from tests.support.scenes import render_head


@pytest.mark.parametrize("seed", range(8))
def test_track_points_stays_bounded_on_gratings_noise_and_blank_images(seed):
    rng, (face,) = np.random.default_rng(seed), find_faces(render_head())
    y, x = np.mgrid[:360, :640]
    points = np.column_stack([face.landmarks, face.depth]).astype(float)
    roi = compute_landmark_roi(points)
    distance_px = x * np.cos(seed * np.pi / 8) + y * np.sin(seed * np.pi / 8)
    gratings = [128 + 127 * np.sin(distance_px / 2 + phase) for phase in rng.uniform(0, 1, 6)]
    images = np.array([*gratings, 0 * x, *rng.integers(0, 256, (3, 360, 640))]).astype(np.uint8)
    tracker = PhaseTracker(images[0], roi)
    tracker.reset_jets(images[0], points, roi, np.eye(3))
    for image in images:
        tracked_points, _ = tracker.track_points(image, points, roi, roi, np.ones(68, bool))
        assert np.abs(tracked_points - points).max() < roi.side
