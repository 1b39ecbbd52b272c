"""Within-class whitening: suppresses nuisance variation such as illumination."""

import numpy as np

from streamface.sparse.pca import fit_pca

# Regulariser, as a fraction of the mean variance; it limits the gain of low-variance axes.
VARIANCE_FLOOR = 0.3


def compute_class_means(signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return one mean per class. `labels` are zero-based class indices."""
    return np.array([signals[labels == label].mean(axis=0) for label in range(labels.max() + 1)])


def compute_whitening_matrix(signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a symmetric (ZCA) whitening matrix, which preserves a signal's spatial layout."""
    within_class = fit_pca(signals - compute_class_means(signals, labels)[labels])
    # With few samples most variances are underestimated, so the floor is raised.
    variance_floor = (
        (VARIANCE_FLOOR + signals.shape[1] / len(signals))
        * within_class.variances.sum()
        / signals.shape[1]
    )
    attenuation = 1 - np.sqrt(variance_floor / (within_class.variances + variance_floor))
    return (
        np.eye(signals.shape[1]) - within_class.basis.T * attenuation @ within_class.basis
    ).astype(np.float32)
