import numpy as np
import pytest

from streamface.errors import StreamfaceError, UsageError
from streamface.gabor.jets import jet_similarity
from streamface.pose.lpcmap import LPCMAP, compute_pose_parameters
from streamface.pose.pwlm import PWLM
from streamface.pose.samples import Samples
from tests.support.sphere import make_samples, sample_uniform_angles


@pytest.mark.parametrize(("transform", "parameter_count"), [("A", 3), ("B", 6), ("C", 18)])
def test_lpcmap_is_accurate_near_centre_with_each_transform(transform, parameter_count):
    assert compute_pose_parameters(np.zeros(3), transform).shape == (parameter_count,)
    center = np.array([20, -10, 5])
    model = LPCMAP.fit(make_samples(center + sample_uniform_angles(15, seed=3)), transform)
    probes = make_samples(center + sample_uniform_angles(10))
    shapes, jets = model.model_view(probes.shapes)
    assert np.abs(model.analyze(probes.shapes) - probes.angles).mean() < 0.5
    assert np.abs(shapes - probes.shapes).mean() < 0.7
    assert jet_similarity(jets, probes.jets).mean() > 0.999


def test_lpcmap_transform_c_is_exact_for_single_axis_rotations():
    single_axis_samples = make_samples(
        np.vstack([np.arange(-30, 31, 2)[:, None] * axis for axis in np.eye(3)])
    )
    model = LPCMAP.fit(single_axis_samples, "C", ridge=0)
    assert model.analyze(single_axis_samples.shapes) == pytest.approx(
        single_axis_samples.angles, abs=1e-6
    )
    assert model.synthesize_shape(single_axis_samples.angles) == pytest.approx(
        single_axis_samples.shapes, abs=1e-6
    )


def test_lpcmap_regression_and_synthesis_impute_better_than_mean():
    angles = sample_uniform_angles(15, 300) + np.array([40, 0, 0])
    unoccluded_samples, occluded_samples = (
        make_samples(angles),
        make_samples(angles, visibility_threshold=0.3),
    )
    is_occluded = ~occluded_samples.visible & occluded_samples.visible.any(axis=0)

    def compute_error(missing):
        synthesized_shapes = LPCMAP.fit(occluded_samples, missing=missing).synthesize_shape(angles)
        return np.abs(synthesized_shapes - unoccluded_samples.shapes)[is_occluded].mean()

    assert max(compute_error("regression"), compute_error("synthesis")) < compute_error("mean") / 2


def test_lpcmap_file_round_trips_and_is_rejected_as_pwlm(tmp_path):
    samples = make_samples(sample_uniform_angles(15), 0.5)
    model = LPCMAP.fit(samples, "C", missing="regression")
    model.save(tmp_path / "model.npz")
    loaded_model = LPCMAP.load(tmp_path / "model.npz")
    for expected, actual in zip(
        *(
            candidate.model_view(samples.shapes, samples.visible)
            for candidate in (model, loaded_model)
        ),
        strict=True,
    ):
        assert np.array_equal(expected, actual)
    with pytest.raises(StreamfaceError, match="lpcmap"):
        PWLM.load(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Samples(np.zeros((2, 3)), np.zeros((3, 5, 2))), "`angles` must be"),
        (lambda: Samples(np.zeros((1, 3)), np.full((1, 5, 2), np.nan)), "NaN"),
        (lambda: Samples(np.zeros((1, 3)), np.zeros((1, 5, 2)), np.ones((1, 4))), "visible"),
        (lambda: LPCMAP.fit(make_samples(sample_uniform_angles(5)), "D"), "transform"),
        (
            lambda: LPCMAP.fit(make_samples(sample_uniform_angles(5), 0.9), missing="deletion"),
            "no usable views",
        ),
        (lambda: PWLM.fit(make_samples(sample_uniform_angles(5)), np.zeros((1, 2))), "`centers`"),
    ],
)
def test_invalid_argument_raises_usage_error_naming_the_cause(invalid_call, message):
    with pytest.raises(UsageError, match=message):
        invalid_call()
