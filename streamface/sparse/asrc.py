"""Adaptive sparse representation classification (Zhang 4.3.1)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamface.sparse.dictionary import normalize_rows
from streamface.sparse.pca import Subspace, fit_pca
from streamface.sparse.src import SparseClassifier
from streamface.sparse.whitening import compute_class_means, compute_whitening_matrix

PENALTY = 0.01
ITERATIONS = 15
# Samples classified between dictionary rebuilds. The thesis rebuilds after every error.
BATCH_SIZE = 128


@dataclass(frozen=True)
class Asrc:
    """A class's atoms are its mean and eigenvectors. The classifier appends occlusion atoms."""

    centre: np.ndarray
    whitener: np.ndarray
    atoms: np.ndarray
    atom_labels: np.ndarray

    @cached_property
    def _classifier(self) -> SparseClassifier:
        return SparseClassifier(self.atoms, self.atom_labels, PENALTY, True, ITERATIONS)

    def compute_residuals(self, feature_maps: np.ndarray) -> np.ndarray:
        """Return (count, classes) residuals for (count, rows, columns, channels) feature maps."""
        signals = feature_maps.reshape(len(feature_maps), -1)
        return self._classifier.compute_residuals((signals - self.centre) @ self.whitener)


def train_asrc(
    feature_maps: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
    component_count: int = 30,
    initial_fraction: float = 0.75,
) -> Asrc:
    """Fit a PCA to `initial_fraction` of each class, and update it with misclassified samples.

    `labels` are zero-based class indices.
    """
    flat_maps = feature_maps.reshape(len(feature_maps), -1)
    whitener = compute_whitening_matrix(flat_maps, labels)
    centre = _compute_centre(compute_class_means(flat_maps, labels), whitener)
    signals = normalize_rows((flat_maps - centre) @ whitener)
    class_indices = [
        rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)
    ]
    initial_indices = [
        indices[: max(round(initial_fraction * len(indices)), 1)] for indices in class_indices
    ]
    subspaces = [fit_pca(signals[indices], component_count) for indices in initial_indices]
    sample_counts = [len(indices) for indices in initial_indices]
    remaining_indices = rng.permutation(
        np.setdiff1d(np.arange(len(labels)), np.concatenate(initial_indices))
    )
    model = _build_model(centre, whitener, subspaces)
    for start in range(0, len(remaining_indices), BATCH_SIZE):
        batch = remaining_indices[start : start + BATCH_SIZE]
        misclassified_indices = batch[
            model.compute_residuals(feature_maps[batch]).argmin(axis=1) != labels[batch]
        ]
        for signal, label in zip(
            signals[misclassified_indices], labels[misclassified_indices], strict=True
        ):
            subspaces[label] = subspaces[label].with_sample(
                signal, sample_counts[label], component_count
            )
            sample_counts[label] += 1
        if len(misclassified_indices):
            model = _build_model(centre, whitener, subspaces)
    return model


def _compute_centre(class_means: np.ndarray, whitener: np.ndarray) -> np.ndarray:
    """Return the offset to subtract from signals: most, but not all, of the global mean.

    Subtracting all of it would make the means of two classes antiparallel, which a signed code
    cannot distinguish. The remainder has the mean norm of the between-class differences.
    """
    global_mean = class_means.mean(axis=0)
    mean_distance = np.linalg.norm((class_means - global_mean) @ whitener, axis=1).mean()
    return global_mean * (1 - mean_distance / (np.linalg.norm(global_mean @ whitener) + 1e-9))


def _build_model(centre: np.ndarray, whitener: np.ndarray, subspaces: list[Subspace]) -> Asrc:
    atoms = [np.vstack([subspace.mean, subspace.basis]) for subspace in subspaces]
    labels = np.repeat(np.arange(len(subspaces)), [len(class_atoms) for class_atoms in atoms])
    return Asrc(centre, whitener, np.vstack(atoms).astype(np.float32), labels)
