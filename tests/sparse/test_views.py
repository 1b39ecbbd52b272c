from dataclasses import replace

import numpy as np
import pytest

from streamface.sparse.asrc import train_asrc
from streamface.sparse.dlsr import train_dlsr
from streamface.sparse.view_features import compute_edge_map
from streamface.sparse.views import MODEL_PATH, ViewModel
from tools.reproduce.views_data import FIVE_PANS_DEG, load_pointing_images


def make_illuminated_patterns(rng, sample_count, class_count=3):
    """Return feature maps whose illumination variance far exceeds the between-class variance."""
    patterns = np.random.default_rng(0).normal(size=(4, 6, 6, 2))
    labels = np.arange(sample_count) % class_count
    illumination = rng.normal(0, 10, (sample_count, 1, 1, 1)) * patterns[3]
    return np.float32(
        patterns[labels] + illumination + rng.normal(size=(sample_count, 6, 6, 2))
    ), labels


@pytest.mark.parametrize("train", [train_asrc, train_dlsr])
@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_separates_classes_under_strong_illumination(train, class_count):
    rng = np.random.default_rng(1)
    model = train(*make_illuminated_patterns(rng, 300, class_count), rng)
    test_maps, labels = make_illuminated_patterns(rng, 90, class_count)
    assert np.mean(model.compute_residuals(test_maps).argmin(axis=1) == labels) > 0.95


def test_train_asrc_improves_with_misclassified_samples():
    rng = np.random.default_rng(1)
    feature_maps, labels = make_illuminated_patterns(rng, 300)
    test_maps, expected = make_illuminated_patterns(rng, 90)
    # Both models are initialised from one sample per class; only the second is updated.
    initial_model, updated_model = (
        train_asrc(
            feature_maps[:sample_count],
            labels[:sample_count],
            rng,
            component_count=5,
            initial_fraction=0,
        )
        for sample_count in (3, 300)
    )
    assert len(initial_model.atoms) == 3 < len(updated_model.atoms) <= 18
    initial_accuracy, updated_accuracy = (
        np.mean(model.compute_residuals(test_maps).argmin(axis=1) == expected)
        for model in (initial_model, updated_model)
    )
    assert updated_accuracy > initial_accuracy + 0.2


def test_compute_edge_map_is_invariant_to_brightness_and_contrast():
    crop = np.random.default_rng(0).uniform(0, 255, (24, 24)).astype(np.float32)
    np.testing.assert_allclose(compute_edge_map(crop / 10 + 100), compute_edge_map(crop), atol=1e-3)
    assert not compute_edge_map(np.zeros_like(crop)).any()


def test_shipped_view_model_is_small_and_accepts_any_box():
    model = ViewModel.load()
    assert model.views == [-90, -45, 0, 45, 90]
    assert MODEL_PATH.stat().st_size < 1_500_000
    boxes = [(0, 0, 0, 0), (-500, -500, 20, 20), (-1e4, -1e4, 3e4, 3e4)]
    for method in ("asrc", "dlsr"):
        assert model.classify(np.zeros((9, 9), np.uint8), boxes, method) == [None] * 3
        assert model.classify(np.zeros((9, 9), np.uint8), [], method) == []


@pytest.mark.parametrize("method", ["asrc", "dlsr"])
def test_shipped_view_model_predicts_yaw_sign_from_dataset_boxes(shared_data, method):
    model = replace(ViewModel.load(), verifier=None)
    images = [image.downscale(36) for image in load_pointing_images()]
    actual = np.array([model.classify(image.gray, [image.box], method)[0] for image in images])
    expected = np.array([FIVE_PANS_DEG[image.label] for image in images])
    assert np.mean(np.sign(actual) == np.sign(expected)) > 0.8
