import numpy as np
import pytest

from streamface.appearance.embeddings import fit_embedding
from streamface.appearance.shapes import align_shapes, compute_mean_shape, to_complex_shape

SAMPLES = np.random.default_rng(0).normal(size=(60, 8)) * [5, 4, 3, 1, 1, 1, 1, 1]


def reconstruct_samples(
    name, samples, variance_fraction=0.85, kernel_width=1, training_samples=SAMPLES
):
    embedding = fit_embedding(name, training_samples, variance_fraction, kernel_width)
    return embedding.decode(embedding.encode(samples))


@pytest.mark.parametrize("name", ["pca", "ppca", "kspca"])
def test_embedding_with_full_variance_reconstructs_training_samples(name):
    subset = SAMPLES[:7]
    np.testing.assert_allclose(
        reconstruct_samples(name, subset, variance_fraction=1, training_samples=subset),
        subset,
        atol=1e-3,
    )


def test_ppca_reconstruction_equals_posterior_mean():
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(SAMPLES.T, bias=True))
    noise_variance = eigenvalues[:5].mean()
    loadings = eigenvectors[:, 5:] * np.sqrt(eigenvalues[5:] - noise_variance)
    offset = SAMPLES[0] - SAMPLES.mean(axis=0)
    latent = np.linalg.solve(
        loadings.T @ loadings + noise_variance * np.eye(3), loadings.T @ offset
    )
    expected = loadings @ latent + SAMPLES.mean(axis=0)
    np.testing.assert_allclose(reconstruct_samples("ppca", SAMPLES[0]), expected, atol=1e-4)


def test_kspca_with_wide_kernel_matches_pca():
    test_samples = SAMPLES[:10] / 2 + 1
    np.testing.assert_allclose(
        reconstruct_samples("kspca", test_samples, kernel_width=30),
        reconstruct_samples("pca", test_samples),
        atol=0.02,
    )


def test_kspca_projects_onto_curved_manifold_unlike_pca():
    angles = np.linspace(0, 2 * np.pi, 50, endpoint=False)
    ring, outlier = np.column_stack([np.cos(angles), np.sin(angles)]), np.array([1.3, 0])
    assert np.linalg.norm(
        reconstruct_samples("pca", outlier, 0.99, training_samples=ring)
    ) == pytest.approx(1.3)
    assert np.linalg.norm(
        reconstruct_samples("kspca", outlier, 0.99, training_samples=ring)
    ) == pytest.approx(1, abs=0.15)


def test_encode_clips_parameters_to_three_standard_deviations():
    embedding = fit_embedding("pca", SAMPLES, 0.85, 1)
    deviations = ((SAMPLES - SAMPLES.mean(axis=0)) @ embedding.basis.T).std(axis=0)
    np.testing.assert_allclose(abs(embedding.encode(np.full(8, 1e4))), 3 * deviations, rtol=1e-5)


def test_align_shapes_removes_translation_rotation_and_scale():
    rng = np.random.default_rng(0)
    shape, shifts = (
        to_complex_shape(rng.normal(size=(9, 2))),
        to_complex_shape(rng.normal(0, 50, (6, 1, 2))),
    )
    shapes = shape * np.exp(to_complex_shape(rng.normal(0, 0.4, (6, 1, 2)))) + shifts
    reference = compute_mean_shape(shapes)
    assert reference.std() == pytest.approx(1)
    np.testing.assert_allclose(align_shapes(shapes, reference), [reference] * 6, atol=1e-9)
