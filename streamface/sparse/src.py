"""Sparse representation classification (Wright et al. 2009; Zhang 4.3.1.2)."""

import numpy as np

from streamface.sparse.dictionary import normalize_rows
from streamface.sparse.lasso import Lasso


class SparseClassifier:
    """Codes a signal over all atoms, and selects the class with the smallest residual.

    `labels` gives the class of each atom. Atoms and signals are scaled to unit norm.
    """

    def __init__(
        self,
        atoms: np.ndarray,
        labels: np.ndarray,
        penalty: float = 0.01,
        occlusion: bool = False,
        iteration_count: int = 60,
    ) -> None:
        atoms = normalize_rows(atoms.astype(np.float32))
        self.classes = np.unique(labels)
        self._class_atom_indices = [np.flatnonzero(labels == label) for label in self.classes]
        self._class_atoms = [atoms[atom_indices] for atom_indices in self._class_atom_indices]
        self._atom_count = len(atoms)
        self._lasso = Lasso(atoms, penalty, occlusion)
        self._iteration_count = iteration_count

    def compute_residuals(self, signals: np.ndarray) -> np.ndarray:
        """Return (count, classes): the residual norm when only that class's atoms are used."""
        signals = normalize_rows(signals.astype(np.float32))
        codes = self._lasso.solve(signals, self._iteration_count)
        if self._lasso.occlusion:
            signals = signals - codes[:, self._atom_count :]
        return np.column_stack(
            [
                np.linalg.norm(signals - codes[:, atom_indices] @ atoms, axis=1)
                for atom_indices, atoms in zip(
                    self._class_atom_indices, self._class_atoms, strict=True
                )
            ]
        )

    def classify(self, signals: np.ndarray) -> np.ndarray:
        return self.classes[self.compute_residuals(signals).argmin(axis=1)]
