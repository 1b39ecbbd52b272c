"""DL-IN at one resolution: clusters, their coupled dictionaries, and fusion (Zhang 5.2.2)."""

from dataclasses import dataclass

import numpy as np

from streamface.illumination.mixture import compute_posteriors, compute_quadratic_terms
from streamface.illumination.patches import PatchGrid
from streamface.jit.decorators import jit_compile
from streamface.sparse.lasso import Lasso

PENALTY = 0.05
"""The lasso's L1 weight: the thesis's λ of 0.1, halved as is our squared-error term."""
GATE_DIMENSIONS = 10
CONVERGED_ITERATIONS = 300


@dataclass
class Layer:
    """One resolution's parameters. K is the cluster count; the array names are stored keys."""

    grid: PatchGrid
    mean_face: np.ndarray
    input_mean: np.ndarray
    projection: np.ndarray
    """Maps a patch's inputs to the mixture's `GATE_DIMENSIONS` features, then the coded signal."""
    density: np.ndarray
    log_prior: np.ndarray
    lit_centres: np.ndarray
    """(K, signal)"""
    lit_atoms: np.ndarray
    """(K, atoms, signal): D_Illum."""
    normal_centres: np.ndarray
    """(K, 25)"""
    normal_atoms: np.ndarray
    """(K, atoms, 25): D_Norm."""
    shortcuts: np.ndarray
    """(K, 25, signal): the least-squares linear approximation of the lasso, times D_Norm."""

    def compute_correction(self, inputs: np.ndarray, exact: bool = False) -> np.ndarray:
        """Return the additive update of the normalised image, given `PatchGrid.compute_inputs`."""
        projected_inputs = (inputs - self.input_mean) @ self.projection
        quadratic_terms = compute_quadratic_terms(projected_inputs[:, :GATE_DIMENSIONS])
        clusters, weights = compute_posteriors(quadratic_terms @ self.density + self.log_prior)
        signals = np.ascontiguousarray(projected_inputs[:, GATE_DIMENSIONS:])
        if exact:
            return self.grid.merge_patches(self._fuse_lasso_patches(signals, clusters, weights))
        fused_patches = _fuse_linear_patches(
            signals, clusters, weights, self.lit_centres, self.shortcuts, self.normal_centres
        )
        return self.grid.merge_patches(fused_patches)

    def compute_codes(self, cluster: int, signals: np.ndarray) -> np.ndarray:
        """Solve equation 5.25. The result also minimises 5.23, whose second term is then zero."""
        lasso = Lasso(self.lit_atoms[cluster], PENALTY)
        return lasso.solve(signals - self.lit_centres[cluster], CONVERGED_ITERATIONS)

    def _fuse_lasso_patches(
        self, signals: np.ndarray, clusters: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        fused_patches = np.zeros((len(signals), self.normal_centres.shape[1]), np.float32)
        for cluster in np.unique(clusters):
            patch_indices, ranks = np.nonzero(clusters == cluster)
            normalized_patches = (
                self.compute_codes(cluster, signals[patch_indices]) @ self.normal_atoms[cluster]
            )
            normalized_patches += self.normal_centres[cluster]
            np.add.at(
                fused_patches,
                patch_indices,
                weights[patch_indices, ranks, None] * normalized_patches,
            )
        return fused_patches


@jit_compile
def _fuse_linear_patches(
    signals: np.ndarray,
    clusters: np.ndarray,
    weights: np.ndarray,
    lit_centres: np.ndarray,
    linear_maps: np.ndarray,
    normal_centres: np.ndarray,
) -> np.ndarray:
    """Evaluate equation 5.26 with each cluster's linear approximation instead of its lasso."""
    fused_patches = np.zeros((len(signals), linear_maps.shape[1]), np.float32)
    centred_signal = np.empty(signals.shape[1], np.float32)
    for patch in range(len(signals)):
        for rank in range(clusters.shape[1]):
            cluster = clusters[patch, rank]
            for index in range(len(centred_signal)):
                centred_signal[index] = signals[patch, index] - lit_centres[cluster, index]
            for pixel in range(linear_maps.shape[1]):
                value = normal_centres[cluster, pixel]
                for index in range(len(centred_signal)):
                    value += linear_maps[cluster, pixel, index] * centred_signal[index]
                fused_patches[patch, pixel] += weights[patch, rank] * value
    return fused_patches
