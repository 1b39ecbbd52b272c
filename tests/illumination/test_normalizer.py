import cv2
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from streamface.illumination.layer import PENALTY
from streamface.illumination.mixture import compute_posteriors, compute_quadratic_terms, fit_mixture
from streamface.illumination.model import MODEL_PATH, load_dictionaries
from streamface.illumination.normalizer import (
    TIGHT_CROP,
    normalize_aligned_crop,
    normalize_tight_crop,
)
from streamface.illumination.patches import PatchGrid, resize_image
from streamface.sparse.lasso import exact_lasso
from tests.support.recognition import detect_portrait_face
from tools.illumination_filters import normalize_images


def compute_distance(first_image, second_image):
    vectors = normalize_images([resize_image(image, 84) for image in (first_image, second_image)])
    return np.linalg.norm(vectors[0] - vectors[1])


@pytest.fixture(scope="module")
def crop():
    return detect_portrait_face(0).crop


def apply_shadow(image):
    return (image.T * np.geomspace(0.03, 1, image.shape[1])[:, None]).T.astype(np.uint8)


@pytest.mark.parametrize(
    "grid", [PatchGrid(14, 1), PatchGrid(28, 2), PatchGrid(56, 2), PatchGrid(21, 3)]
)
def test_merge_patches_inverts_extract_patches(grid):
    image = np.random.default_rng(0).random((grid.height_px, grid.width_px), np.float32)
    assert grid.merge_patches(grid.extract_patches(image)) == pytest.approx(image, abs=1e-5)


def test_fit_mixture_with_one_cluster_matches_gaussian_density():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((2000, 3)) @ rng.standard_normal((3, 3)) + 2
    density, _ = fit_mixture(points, points, np.zeros(2000, int), PatchGrid(14, 1), 1, rng)
    gaussian = multivariate_normal(points.mean(0), np.cov(points.T, ddof=0) + 0.05 * np.eye(3))
    assert np.ptp(compute_quadratic_terms(points) @ density[:, 0] - gaussian.logpdf(points)) < 1e-2


def test_fit_mixture_separates_identical_inputs_by_position():
    rng, grid = np.random.default_rng(0), PatchGrid(14, 1)
    position_indices = rng.integers(16 * 14, size=4000)
    inputs, targets = rng.standard_normal((2, 4000, 2), np.float32)
    is_lower_half = position_indices >= 8 * 14
    density, prior = fit_mixture(
        inputs,
        targets + 9 * is_lower_half[:, None],
        position_indices,
        grid,
        2,
        rng,
        iteration_count=15,
    )
    clusters, weights = compute_posteriors(
        compute_quadratic_terms(inputs) @ density + prior[position_indices]
    )
    assert abs(np.corrcoef(clusters[:, 0], is_lower_half)[0, 1]) > 0.9
    assert weights.sum(axis=1) == pytest.approx(1)


def test_compute_codes_matches_lars():
    rng = np.random.default_rng(0)
    for layer in load_dictionaries().layers:
        atoms = layer.lit_atoms[3]
        signal = (rng.laplace(0, 0.15, len(atoms)) @ atoms).astype(np.float32)
        codes = layer.compute_codes(3, signal[None] + layer.lit_centres[3])[0]
        assert codes == pytest.approx(exact_lasso(atoms, signal, PENALTY), abs=5e-3)


def test_relight_linear_error_is_within_5_percent_of_exact(crop):
    face = cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)[TIGHT_CROP]
    linear_result, exact_result = (
        load_dictionaries().relight(apply_shadow(face), exact_result)
        for exact_result in (False, True)
    )
    assert compute_distance(linear_result, face) == pytest.approx(
        compute_distance(exact_result, face), rel=0.05
    )
    assert compute_distance(linear_result, face) < 0.8 * compute_distance(apply_shadow(face), face)


def test_relight_has_no_blocking_artefacts(crop):
    face = apply_shadow(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)[TIGHT_CROP])
    relit = resize_image(load_dictionaries().relight(face), 56)
    for gradients in (np.abs(np.diff(relit, axis=0)), np.abs(np.diff(relit, axis=1)).T):
        assert gradients[::2].mean() == pytest.approx(gradients[1::2].mean(), rel=0.1)


def test_normalize_aligned_crop_changes_only_poorly_lit_frontal_faces(crop):
    assert np.array_equal(normalize_aligned_crop(crop), cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY))
    shadowed_crop = apply_shadow(crop)
    assert np.array_equal(
        normalize_aligned_crop(shadowed_crop, 45), cv2.cvtColor(shadowed_crop, cv2.COLOR_BGR2GRAY)
    )
    assert (
        normalize_aligned_crop(shadowed_crop)[TIGHT_CROP][:, :20].mean()
        > 3 * shadowed_crop[TIGHT_CROP][:, :20].mean()
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (96, 84), (500, 7)])
@pytest.mark.parametrize("gray_level", [0, 9, 255])
def test_normalize_tight_crop_accepts_constant_images_of_any_size(shape, gray_level):
    with np.errstate(all="raise", under="ignore"):
        result = normalize_tight_crop(np.full(shape, gray_level, np.uint8))
    assert (result.shape, result.dtype) == (shape, np.uint8)


def test_shipped_model_is_at_most_3_mb():
    assert MODEL_PATH.stat().st_size <= 3_000_000
