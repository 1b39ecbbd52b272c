import re
from pathlib import Path

import numpy as np
import pytest

from streamface.pose.lpcmap import LPCMAP
from streamface.pose.pwlm import PWLM, THESIS_CENTERS, MultiplePWLM
from tests.support.sphere import POINTS, make_samples, sample_around_centers, sample_uniform_angles


def compute_error_deg(model, probes):
    return np.abs(model.analyze(probes.shapes, probes.visible) - probes.angles).mean()


def test_compute_weights_is_normalized_and_peaks_at_nearest_centre():
    model = PWLM.fit(make_samples(sample_around_centers()))
    assert list(model.compute_weights(THESIS_CENTERS).argmax(axis=1)) == list(range(7))
    assert model.compute_weights(sample_uniform_angles(5000)).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("missing", ["deletion", "mean", "regression", "synthesis"])
def test_pwlm_analyze_meets_thesis_accuracy_and_ignores_occluded_points(missing):
    model = PWLM.fit(make_samples(sample_around_centers(), 0.1), missing=missing)
    probes = make_samples(sample_uniform_angles(30), 0.1)
    assert not probes.visible.all()
    probes.shapes[~probes.visible] = np.nan
    assert compute_error_deg(model, probes) < 0.7
    single_step_angles = model.analyze_near(probes.angles, probes.shapes, probes.visible)
    assert np.abs(single_step_angles - probes.angles).mean() < 1


def test_pwlm_synthesis_error_is_lower_than_global_lpcmap():
    training_samples, probes = (
        make_samples(sample_around_centers()),
        make_samples(sample_uniform_angles(30)),
    )
    piecewise_model, global_model = PWLM.fit(training_samples), LPCMAP.fit(training_samples)
    for name, expected in [
        ("synthesize_shape", probes.shapes),
        ("synthesize_texture", probes.jets),
    ]:
        piecewise_errors, global_errors = (
            abs(getattr(model, name)(probes.angles) - expected)
            for model in (piecewise_model, global_model)
        )
        assert piecewise_errors.mean() < 0.7 * global_errors.mean()


def test_pwlm_analyze_converges_in_three_steps_from_nearby_start():
    model, probes = (
        PWLM.fit(make_samples(sample_around_centers())),
        make_samples(sample_uniform_angles(30)),
    )
    warm_start_angles = model.analyze(probes.shapes, start=probes.angles + 3, max_steps=3)
    assert warm_start_angles == pytest.approx(model.analyze(probes.shapes), abs=0.25)


def test_pwlm_from_one_view_has_zero_texture_at_occluded_landmarks():
    single_view = make_samples(np.array([[40.0, 0, 0]]), 0.3)
    shape, jets = PWLM.fit(single_view).model_view(single_view.shapes[0], single_view.visible[0])
    assert shape == pytest.approx(single_view.shapes[0])
    assert jets == pytest.approx(single_view.jets[0], abs=1e-4)
    assert not jets[~single_view.visible[0]].any()


def test_loaded_multiple_pwlm_with_small_sigma_matches_person_model(tmp_path):
    people = POINTS + np.random.default_rng(4).normal(0, 3, (3, *POINTS.shape))
    models = [PWLM.fit(make_samples(sample_around_centers(), points=points)) for points in people]
    MultiplePWLM(models, shape_sigma=1).save(tmp_path / "people.npz")
    models[1].save(tmp_path / "one.npz")
    probes = make_samples(sample_uniform_angles(30), points=people[1])
    small_sigma_error = compute_error_deg(MultiplePWLM.load(tmp_path / "people.npz"), probes)
    assert small_sigma_error == pytest.approx(
        compute_error_deg(PWLM.load(tmp_path / "one.npz"), probes), abs=0.01
    )
    assert small_sigma_error < 0.7 * compute_error_deg(
        MultiplePWLM(models, shape_sigma=1000), probes
    )


def test_pose_library_doc_examples_recover_angles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/pose-library.md").read_text("utf-8")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), namespace)
    assert namespace["model"].analyze(namespace["shape"]) == pytest.approx([25, -10, 5], abs=1)
