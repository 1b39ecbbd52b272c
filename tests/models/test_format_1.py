"""Model files written by release 0.1.0 load completely, and give that release's results.

`format_1/` holds one small model of each kind that users can save, trained by 0.1.0 on synthetic
data. Its `reference.npz` holds the test inputs, and 0.1.0's output under each model's name. Never
regenerate these files with a later release.
"""

from pathlib import Path

import numpy as np
import pytest

from streamface.appearance.model import Aam
from streamface.illumination.model import load_dictionaries
from streamface.pose.lpcmap import LPCMAP
from streamface.pose.pwlm import PWLM, MultiplePWLM
from streamface.sparse.view_features import compute_edge_map, crop_face
from streamface.sparse.views import ViewModel

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")


def read_arrays(path):
    with np.load(path) as archive:
        return dict(archive)


def fit_points(model, inputs):
    return model.fit(inputs["gray"], inputs["landmarks"]).points


def relight_face(model, inputs):
    return [model.relight(inputs["gray"], exact)[::4, ::4] for exact in (False, True)]


def compute_view_residuals(model, inputs):
    feature_maps = compute_edge_map(crop_face(inputs["gray"], (8, 8, 48, 48)))[None]
    return [model.asrc.compute_residuals(feature_maps), model.dlsr.compute_residuals(feature_maps)]


def estimate_angles(model, inputs):
    return model.analyze(inputs["shapes"], inputs["visible"])


LOADERS_AND_EVALUATORS = {
    "aam": (Aam.load, fit_points),
    "illumination": (load_dictionaries, relight_face),
    "coarse_pose": (ViewModel.load, compute_view_residuals),
    "lpcmap": (LPCMAP.load, estimate_angles),
    "pwlm": (PWLM.load, estimate_angles),
    "multiple_pwlm": (MultiplePWLM.load, estimate_angles),
}


@pytest.mark.parametrize("model_name", LOADERS_AND_EVALUATORS)
def test_format_1_model_reproduces_the_output_of_release_0_1_0(model_name):
    load_model, evaluate_model = LOADERS_AND_EVALUATORS[model_name]
    reference = read_arrays(FIXTURE_DIRECTORY / "reference.npz")
    actual = evaluate_model(load_model(FIXTURE_DIRECTORY / f"{model_name}.npz"), reference)
    np.testing.assert_allclose(actual, reference[model_name], atol=0.01)


@pytest.mark.parametrize("model_name", LOADERS_AND_EVALUATORS)
def test_format_1_model_keeps_every_array_through_load_and_save(model_name, tmp_path):
    load_model, _ = LOADERS_AND_EVALUATORS[model_name]
    fixture_path = FIXTURE_DIRECTORY / f"{model_name}.npz"
    load_model(fixture_path).save(tmp_path / "copy.npz")
    expected, actual = read_arrays(fixture_path), read_arrays(tmp_path / "copy.npz")
    assert actual.keys() == expected.keys()
    for key, expected_array in expected.items():
        if expected_array.dtype.kind == "f":  # Quantisation steps are recomputed on saving.
            np.testing.assert_allclose(actual[key], expected_array, 1e-6, 1e-11, err_msg=key)
        else:
            np.testing.assert_array_equal(actual[key], expected_array, err_msg=key)
