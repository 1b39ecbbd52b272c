"""Classification by a learned analysis dictionary for each class (Zhang 4.3.2)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamface.sparse.analysis import learn_operator
from streamface.sparse.pca import compute_principal_axes
from streamface.sparse.pursuit import Pursuit
from streamface.sparse.whitening import compute_class_means, compute_whitening_matrix

# An operator's row count minus the dimension count of a projected patch.
EXTRA_ROW_COUNT = 4
# The dimension count minus the cosparsity: the rank of the subspace that contains a patch.
SUBSPACE_RANK = 3
# The weight of the between-class covariance in the choice of a patch's projection.
BETWEEN_CLASS_WEIGHT = 9
MAX_OPERATOR_SAMPLES = 2000


@dataclass(frozen=True)
class Dlsr:
    """An analysis operator per class and patch, with most rows orthogonal to that class."""

    patches: np.ndarray
    """(patches, length): each patch's indices into a flattened feature map."""
    projections: np.ndarray
    """(patches, length, dimensions)"""
    means: np.ndarray
    """(classes, patches, dimensions)"""
    operators: np.ndarray
    """(classes, patches, rows, dimensions)"""

    @cached_property
    def _pursuit(self) -> Pursuit:
        return Pursuit(self.operators.reshape(-1, *self.operators.shape[2:]))

    def compute_residuals(self, feature_maps: np.ndarray) -> np.ndarray:
        """Return (count, classes) residuals for (count, rows, columns, channels) feature maps."""
        patches = (
            feature_maps.reshape(len(feature_maps), -1)[:, self.patches].swapaxes(0, 1)
            @ self.projections
        )
        signals = (patches - self.means[:, :, None]).reshape(-1, *patches.shape[1:])
        # The cosparsity is 1 higher than in training, as in eq. 4.20.
        cosparsity = signals.shape[2] - SUBSPACE_RANK + 1
        _, energies = self._pursuit.select_atoms(signals, cosparsity, most_orthogonal=True)
        return np.sqrt(energies.reshape(len(self.means), -1, len(feature_maps)).sum(axis=1).T)


def train_dlsr(
    feature_maps: np.ndarray,
    labels: np.ndarray,
    rng: np.random.Generator,
    patch_side: int = 5,
    stride: int = 1,
    dimension_count: int = 16,
    iteration_count: int = 5,
) -> Dlsr:
    """`labels` are zero-based. `patch_side` and `stride` are in feature map cells."""
    element_indices = np.arange(feature_maps[0].size).reshape(feature_maps[0].shape)
    windows = sliding_window_view(element_indices, (patch_side, patch_side), axis=(0, 1))
    patches = windows[::stride, ::stride].reshape(-1, windows[0, 0].size)
    row_count, cosparsity = dimension_count + EXTRA_ROW_COUNT, dimension_count - SUBSPACE_RANK
    projections, means, operators = [], [], []
    order = rng.permutation(len(feature_maps))
    flat_maps, labels = feature_maps.reshape(len(feature_maps), -1)[order], labels[order]
    for patch in patches:
        patch_values = flat_maps.take(patch, axis=1)
        projections.append(_fit_discriminant_projection(patch_values, labels, dimension_count))
        signals = patch_values @ projections[-1]
        means.append(compute_class_means(signals, labels))
        signals_by_class = [signals[labels == label] - mean for label, mean in enumerate(means[-1])]
        operators.append(
            [
                learn_operator(
                    class_signals[:MAX_OPERATOR_SAMPLES],
                    row_count,
                    cosparsity,
                    iteration_count,
                    rng,
                )
                for class_signals in signals_by_class
            ]
        )
    return Dlsr(patches, np.array(projections), np.stack(means, 1), np.stack(operators, 1))


def _fit_discriminant_projection(
    signals: np.ndarray, labels: np.ndarray, dimension_count: int
) -> np.ndarray:
    """Return a whitened projection onto the main axes of total plus between-class covariance."""
    whitener = compute_whitening_matrix(signals, labels)
    means = compute_class_means(signals, labels)
    covariance = np.cov(signals.T, dtype=np.float32) + BETWEEN_CLASS_WEIGHT * np.cov(
        means.T, bias=True
    )
    _, axes = compute_principal_axes(whitener @ covariance @ whitener, dimension_count)
    axes = np.pad(axes, [(0, dimension_count - len(axes)), (0, 0)])
    return (whitener @ axes.T).astype(np.float32)
