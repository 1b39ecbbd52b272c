"""An appearance model's dimensionality reductions: PCA, PPCA and kernel similarity PCA."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamface.sparse.pca import Subspace, compute_principal_axes, fit_pca

EmbeddingName = Literal["pca", "ppca", "kspca"]
LIMIT_STD_COUNT = 3
# These limits make the search time independent of the training set's size.
MAX_COMPONENTS = 128
MAX_KERNEL_SAMPLES = 512


@dataclass(frozen=True)
class Embedding:
    """Encodes a sample as its features times `encoder`, and decodes it through `modes`.

    The features are the principal components or, if `anchors` is not empty, the sample's Gaussian
    kernel similarity to each anchor.
    """

    mean: np.ndarray
    basis: np.ndarray
    anchors: np.ndarray
    kernel_variance: np.ndarray
    feature_mean: np.ndarray
    encoder: np.ndarray
    modes: np.ndarray
    limits: np.ndarray

    def encode(self, samples: np.ndarray) -> np.ndarray:
        """Return the parameters, each clipped to 3 standard deviations of its training values."""
        features = (samples - self.mean) @ self.basis.T
        if len(self.anchors):
            features = np.exp(
                -_compute_squared_distances(features, self.anchors) / (2 * self.kernel_variance)
            )
        return np.clip((features - self.feature_mean) @ self.encoder, -self.limits, self.limits)

    def decode(self, parameters: np.ndarray) -> np.ndarray:
        return parameters @ self.modes @ self.basis + self.mean


def fit_embedding(
    name: EmbeddingName, samples: np.ndarray, variance_fraction: float, kernel_width: float
) -> Embedding:
    """Fit an embedding. `kernel_width`, for `kspca`, is in RMS distances between samples."""
    subspace = fit_pca(samples, MAX_COMPONENTS)
    if name == "kspca":
        return _fit_kernel_embedding(subspace, samples, variance_fraction, kernel_width)
    variances, _ = compute_principal_axes(
        np.diag(subspace.variances), variance_fraction=variance_fraction
    )
    component_count = len(variances)
    # PPCA's posterior mean scales each component by 1 - noise variance / component variance.
    discarded_variance = samples.var(axis=0).sum() - variances.sum()
    noise_variance = max(discarded_variance, 0) / max(
        min(len(samples) - 1, samples.shape[1]) - component_count, 1
    )
    gains = (
        np.clip(1 - noise_variance / variances, 0, 1)
        if name == "ppca"
        else np.ones(component_count)
    )
    return _create_float32_embedding(
        mean=subspace.mean,
        basis=subspace.basis[:component_count],
        anchors=np.empty((0, component_count)),
        kernel_variance=0,
        feature_mean=np.zeros(component_count),
        encoder=np.diag(gains),
        modes=np.eye(component_count),
        limits=LIMIT_STD_COUNT * np.sqrt(variances),
    )


def _fit_kernel_embedding(
    subspace: Subspace, samples: np.ndarray, variance_fraction: float, kernel_width: float
) -> Embedding:
    """Fit KS-PCA (Zhang 3.3.3), in which the kernel matrix replaces the samples' Gram matrix."""
    anchors = subspace.project(samples[:: -(-len(samples) // MAX_KERNEL_SAMPLES)])
    squared_distances = _compute_squared_distances(anchors, anchors)
    # Identical samples give 0, and any positive variance is then valid.
    kernel_variance = kernel_width**2 * squared_distances.mean() or 1.0
    kernel = np.exp(-squared_distances / (2 * kernel_variance))
    centring_matrix = np.eye(len(kernel)) - 1 / len(kernel)
    eigenvalues, eigenvectors = compute_principal_axes(
        centring_matrix @ kernel @ centring_matrix, MAX_COMPONENTS, variance_fraction
    )
    # Each mode is a linear combination of the training samples, weighted by an eigenvector (eq.
    # 3.37). Parameters are scaled by the modes' norms, so that they have the samples' units.
    modes = eigenvectors @ anchors
    mode_norms = np.linalg.norm(modes, axis=1)
    return _create_float32_embedding(
        mean=subspace.mean,
        basis=subspace.basis,
        anchors=anchors,
        kernel_variance=kernel_variance,
        feature_mean=kernel.mean(axis=0),
        encoder=eigenvectors.T * mode_norms / eigenvalues,
        modes=modes / mode_norms[:, None],
        limits=LIMIT_STD_COUNT * mode_norms / np.sqrt(len(anchors)),
    )


def _compute_squared_distances(rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    return (
        np.vecdot(rows, rows)[..., None]
        + np.vecdot(other_rows, other_rows)
        - 2 * rows @ other_rows.T
    )


def _create_float32_embedding(**arrays: np.ndarray | float) -> Embedding:
    return Embedding(**{name: np.asarray(array, np.float32) for name, array in arrays.items()})
