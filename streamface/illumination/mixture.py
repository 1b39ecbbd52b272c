"""The Gaussian mixture over patch pairs, with its location prior (Zhang 5.2.1.1, 5.2.2.1)."""

import numpy as np

from streamface.illumination.patches import PatchGrid, apply_gaussian_blur
from streamface.jit.decorators import jit_compile

FUSED_CLUSTER_COUNT = 2
# Patch pixels are not Gaussian, so the posterior is overconfident without temperature scaling.
_TEMPERATURE = 2.0
_VARIANCE_FLOOR = 0.05
_POSITION_WEIGHT = 12.0


def compute_quadratic_terms(points: np.ndarray) -> np.ndarray:
    """Return [pairwise products, points, 1], in which a Gaussian's log density is linear."""
    columns = np.ascontiguousarray(points.T)
    products = [columns[index] * columns[index:] for index in range(len(columns))]
    return np.concatenate([*products, columns, np.ones_like(columns[:1])]).T


def fit_mixture(
    lit_features: np.ndarray,
    target_features: np.ndarray,
    position_indices: np.ndarray,
    grid: PatchGrid,
    cluster_count: int,
    rng: np.random.Generator,
    iteration_count: int = 4,
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the mixture by EM (algorithm 1) to the leading components of each patch pair.

    Returns each cluster's log density, as coefficients of `compute_quadratic_terms(lit_features)`,
    and each cluster's log prior at each patch position of `grid`.
    """
    coordinates = np.column_stack(np.unravel_index(position_indices, grid.shape)) / grid.shape
    kmeans_features = np.hstack([lit_features, _POSITION_WEIGHT * coordinates], dtype=np.float32)
    centres = kmeans_features[rng.choice(len(kmeans_features), cluster_count)]
    for _ in range(6):
        nearest_clusters = (kmeans_features @ centres.T - np.vecdot(centres, centres) / 2).argmax(
            axis=1
        )
        responsibilities = np.eye(cluster_count, dtype=np.float32)[nearest_clusters]
        centres = (
            responsibilities.T @ kmeans_features / (responsibilities.sum(axis=0)[:, None] + 1e-6)
        )
    lit_terms, target_terms = (
        compute_quadratic_terms(lit_features),
        compute_quadratic_terms(target_features),
    )
    for _ in range(iteration_count):
        density = _fit_gaussians(lit_terms, responsibilities, lit_features.shape[1])
        counts = np.stack(
            [
                np.bincount(position_indices, column, np.prod(grid.shape))
                for column in responsibilities.T
            ],
            axis=1,
        )
        counts = apply_gaussian_blur(counts.reshape(*grid.shape, -1), grid.shape[1] / 20) + 1e-4
        log_prior = np.log(counts.reshape(-1, cluster_count), dtype=np.float32)
        log_joint = lit_terms @ density + log_prior[position_indices]
        log_joint += target_terms @ _fit_gaussians(
            target_terms, responsibilities, target_features.shape[1]
        )
        responsibilities = np.exp(np.maximum(log_joint - log_joint.max(axis=1, keepdims=True), -30))
        responsibilities /= responsibilities.sum(axis=1, keepdims=True)
    return density, log_prior


def _fit_gaussians(
    terms: np.ndarray, responsibilities: np.ndarray, dimension_count: int
) -> np.ndarray:
    moments = (responsibilities.T @ terms).astype(np.float64)
    moments /= moments[:, -1:] + 1e-6
    row, column = np.triu_indices(dimension_count)
    means = moments[:, len(row) : -1]
    covariances = np.zeros((len(means), dimension_count, dimension_count))
    covariances[:, row, column] = covariances[:, column, row] = moments[:, : len(row)]
    covariances += _VARIANCE_FLOOR * np.eye(dimension_count) - means[:, :, None] * means[:, None]
    precisions = np.linalg.inv(covariances)
    linear_terms = (precisions @ means[..., None])[..., 0]
    constant_terms = -(np.vecdot(linear_terms, means) + np.linalg.slogdet(covariances)[1]) / 2
    quadratic_terms = -precisions[:, row, column] * np.where(row == column, 0.5, 1)
    return np.column_stack([quadratic_terms, linear_terms, constant_terms]).T.astype(
        np.float32, order="C"
    )


@jit_compile
def compute_posteriors(log_joint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and posteriors (eq. 5.22) of each patch's 2 most probable clusters."""
    clusters = np.empty((len(log_joint), FUSED_CLUSTER_COUNT), np.int64)
    weights = np.empty((len(log_joint), FUSED_CLUSTER_COUNT), np.float32)
    for patch in range(len(log_joint)):
        best_cluster = second_cluster = 0
        best_score = second_score = -1e30  # Not -inf: fastmath assumes finite values.
        for cluster in range(log_joint.shape[1]):
            score = log_joint[patch, cluster]
            if score > best_score:
                best_cluster, second_cluster, best_score, second_score = (
                    cluster,
                    best_cluster,
                    score,
                    best_score,
                )
            elif score > second_score:
                second_cluster, second_score = cluster, score
        weight = 1 / (1 + np.exp((second_score - best_score) / _TEMPERATURE))
        clusters[patch, 0], clusters[patch, 1] = best_cluster, second_cluster
        weights[patch, 0], weights[patch, 1] = weight, 1 - weight
    return clusters, weights
