"""Principal component analysis, in one batch or one sample at a time. Samples are rows."""

from dataclasses import dataclass

import numpy as np

# Eigenvalues below this fraction of the largest are rounding error.
NOISE_FLOOR = 1e-10


@dataclass(frozen=True)
class Subspace:
    """A mean and an orthonormal basis, in order of decreasing variance."""

    mean: np.ndarray
    """(dimensions,)"""
    basis: np.ndarray
    """(components, dimensions)"""
    variances: np.ndarray
    """(components,): population variances (ddof=0)."""

    def project(self, samples: np.ndarray) -> np.ndarray:
        return (samples - self.mean) @ self.basis.T

    def reconstruct(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients @ self.basis + self.mean

    def with_sample(self, sample: np.ndarray, sample_count: int, component_count: int) -> Subspace:
        """Return the subspace of `sample_count` earlier samples and `sample` (Zhang 4.3.1.1)."""
        offset = sample - self.mean
        coefficients = self.basis @ offset
        residual = offset - coefficients @ self.basis
        residual_norm = np.linalg.norm(residual)
        basis, variances = self.basis, self.variances
        if residual_norm**2 > NOISE_FLOOR * (offset @ offset):
            basis = np.vstack([basis, residual / residual_norm])
            coefficients, variances = (
                np.append(coefficients, residual_norm),
                np.append(variances, 0),
            )
        covariance = (
            sample_count
            / (sample_count + 1)
            * (np.diag(variances) + np.outer(coefficients, coefficients) / (sample_count + 1))
        )
        variances, rotation = compute_principal_axes(covariance, component_count)
        return Subspace(self.mean + offset / (sample_count + 1), rotation @ basis, variances)


def compute_principal_axes(
    covariance: np.ndarray, component_count: int | None = None, variance_fraction: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading eigenvalues of a symmetric matrix, and their eigenvectors as rows."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    eigenvalues, eigenvectors = eigenvalues[::-1], eigenvectors.T[::-1]
    eigenvalues = eigenvalues[eigenvalues > NOISE_FLOOR * eigenvalues.max(initial=0)]
    preceding_variance = np.cumsum(eigenvalues) - eigenvalues
    eigenvalues = eigenvalues[preceding_variance < variance_fraction * eigenvalues.sum()][
        :component_count
    ]
    eigenvectors = eigenvectors[: len(eigenvalues)]
    # Eigenvector signs differ between LAPACK builds; fixing them makes training reproducible.
    signs = np.sign([vector[np.abs(vector).argmax()] for vector in eigenvectors])
    return eigenvalues, eigenvectors * signs[:, None]


def fit_pca(
    samples: np.ndarray, component_count: int | None = None, variance_fraction: float = 1.0
) -> Subspace:
    """Keep the fewest components that explain `variance_fraction`, up to `component_count`."""
    mean = samples.mean(axis=0, dtype=np.float64)
    centred_samples = samples - mean
    sample_count, dimension_count = centred_samples.shape
    if sample_count >= dimension_count:
        variances, basis = compute_principal_axes(
            centred_samples.T @ centred_samples / sample_count, component_count, variance_fraction
        )
        return Subspace(mean, basis, variances)
    variances, gram_eigenvectors = compute_principal_axes(
        centred_samples @ centred_samples.T / sample_count, component_count, variance_fraction
    )
    return Subspace(
        mean,
        gram_eigenvectors @ centred_samples / np.sqrt(sample_count * variances)[:, None],
        variances,
    )
