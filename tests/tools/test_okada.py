import pytest

from streamface.pose.lpcmap import LPCMAP
from streamface.pose.pwlm import PWLM
from streamface.pose.samples import Samples
from tools.reproduce.okada import compute_pose_error
from tools.reproduce.okada_data import (
    load_head_shapes,
    make_sphere_samples,
    make_training_angles,
    sample_probe_angles,
)


def test_sphere_samples_match_thesis_counts_and_accuracy():
    training_samples, probes = (
        make_sphere_samples(make_training_angles(), 0.1),
        make_sphere_samples(sample_probe_angles(), 0.1),
    )
    assert (len(training_samples), len(probes)) == (2821, 804)
    assert 1 - training_samples.visible.mean() == pytest.approx(0.05, abs=0.005)
    assert compute_pose_error(PWLM.fit(training_samples), probes) <= 0.7


def test_pwlm_on_heads_meets_thesis_accuracy_and_outperforms_lpcmap(shared_data):
    (person_samples, *other_samples), (probes,) = (
        load_head_shapes(12, make_training_angles()),
        load_head_shapes(1, sample_probe_angles()),
    )
    for training_samples, limit_deg in [(person_samples, 0.9), (Samples.join(other_samples), 2.3)]:
        error = compute_pose_error(PWLM.fit(training_samples), probes)
        assert error <= limit_deg
        assert error < compute_pose_error(LPCMAP.fit(training_samples), probes)
