"""Regression thresholds for the tracking figures in docs/figures.md."""

import numpy as np
import pytest

from streamface import Tracker
from streamface.pose.angles import Pose
from tools.evaluate import clips, jitter
from tools.render.heads import SyntheticHead
from tools.render.scene import render_portrait

# 1.3 times the values on this test's four clips, 0.00052 and 0.00105 of the face size.
MAX_JITTER, MAX_DRIFT = 0.00067, 0.00137


def test_tracker_jitter_and_drift_stay_below_thresholds(shared_data, tmp_path, monkeypatch):
    monkeypatch.delenv("MEDIAPIPE_PYTHON", raising=False)
    scores = jitter.score_tracker(tmp_path, 4, {"phase": jitter.track_by_phase})
    actual_jitter, actual_drift, _ = scores["phase"]
    assert actual_jitter <= MAX_JITTER
    assert actual_drift <= MAX_DRIFT


@pytest.mark.system
def test_tracker_meets_recall_precision_and_track_counts_on_real_clips(shared_data, shared_models):
    paths = [
        path for path in (shared_data / "video").iterdir() if path.suffix not in (".csv", ".md")
    ]
    clip_counts = {path.stem: clips.count_tracking_results(path) for path in paths}
    total = clips.TrackingCounts(*np.sum(list(clip_counts.values()), 0))
    assert total.tracked_count >= 0.97 * total.clear_count
    assert total.false_positives <= 0.01 * total.reported_count
    assert clip_counts["intel_bottles_no_face"].tracks == 0
    assert clip_counts["fgnet_talking_face"].tracks == 1
    assert clip_counts["mil_faceocc2"].tracks <= 2
    assert clip_counts["derf_four_people"].tracks == 4


@pytest.mark.parametrize(
    ("expression", "weights", "upper_point", "lower_point"),
    [
        ("jawOpen", 0.25 - 0.25 * np.cos(np.arange(32) * np.pi / 4), 62, 66),
        ("eyeBlink", np.tile([0, 0, 0, 0, 0, 0.5, 1, 1, 1, 0.6, 0.2, 0, 0, 0, 0, 0], 2), 37, 41),
    ],
)
def test_tracker_follows_lip_and_eyelid_aperture(
    shared_data, expression, weights, upper_point, lower_point
):
    person, tracker, apertures = SyntheticHead(3), Tracker(), []
    for index, weight in enumerate([0] * 15 + list(weights)):
        view = render_portrait(person.build_mesh({expression: weight}), Pose(8, 0, 0), size=256)
        (face,) = tracker.update(view.image[..., 1].copy(), index / 25)
        point_sets = face.landmarks, view.landmarks
        apertures.append([points[lower_point, 1] - points[upper_point, 1] for points in point_sets])
    actual, expected = np.transpose(apertures[15:])
    assert np.corrcoef(actual, expected)[0, 1] > 0.8
    assert np.ptp(actual) > 0.4 * np.ptp(expected)
