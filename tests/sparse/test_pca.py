import numpy as np
import pytest

from streamface.sparse.pca import fit_pca


@pytest.mark.parametrize("shape", [(40, 7), (7, 40)])
def test_fit_pca_matches_svd(shape):
    samples = np.random.default_rng(0).normal(3, 1, shape)
    subspace = fit_pca(samples, component_count=4)
    _, singular_values, right_vectors = np.linalg.svd(samples - samples.mean(axis=0))
    np.testing.assert_allclose(subspace.variances, singular_values[:4] ** 2 / len(samples))
    np.testing.assert_allclose(np.abs(subspace.basis @ right_vectors[:4].T), np.eye(4), atol=1e-8)


def test_subspace_with_all_components_reconstructs_samples():
    samples = np.random.default_rng(1).normal(size=(6, 20))
    subspace = fit_pca(samples)
    assert len(subspace.basis) == 5
    np.testing.assert_allclose(subspace.reconstruct(subspace.project(samples)), samples)


@pytest.mark.parametrize(("variance_fraction", "expected_count"), [(0.5, 1), (0.7, 2), (0.95, 3)])
def test_fit_pca_keeps_fewest_components_for_variance_fraction(variance_fraction, expected_count):
    axes = np.diag(np.sqrt([6, 3, 1]))
    assert (
        len(fit_pca(np.vstack([axes, -axes]), variance_fraction=variance_fraction).basis)
        == expected_count
    )


@pytest.mark.parametrize("dimension_count", [5, 30])
def test_with_sample_matches_batch_pca(dimension_count):
    samples = np.random.default_rng(2).normal(size=(12, dimension_count))
    incremental = fit_pca(samples[:1])
    for sample_count in range(1, len(samples)):
        incremental = incremental.with_sample(
            samples[sample_count], sample_count, component_count=30
        )
    batch = fit_pca(samples)
    np.testing.assert_allclose(incremental.mean, batch.mean)
    np.testing.assert_allclose(incremental.variances, batch.variances)
    np.testing.assert_allclose(np.abs(np.vecdot(incremental.basis, batch.basis)), 1)
