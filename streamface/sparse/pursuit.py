"""Greedy pursuits: OMP for synthesis dictionaries, and its counterpart for analysis operators."""

import numpy as np

from streamface.jit.decorators import jit_compile

# A unit atom with less energy outside the span of the selected atoms is linearly dependent.
DEPENDENT_ENERGY = 1e-4


def omp(atoms: np.ndarray, signals: np.ndarray, sparsity: int) -> np.ndarray:
    """Return orthogonal matching pursuit's least-squares codes of at most `sparsity` unit atoms."""
    is_selected, _ = Pursuit(atoms[None]).select_atoms(
        signals[None], sparsity, most_orthogonal=False
    )
    supports = is_selected[0, :, :, None] * atoms
    return (signals[:, None] @ np.linalg.pinv(supports))[:, 0] * is_selected[0]


class Pursuit:
    """Greedy atom selection, for each of a stack of (atoms, dimensions) dictionaries."""

    def __init__(self, dictionaries: np.ndarray) -> None:
        self._dictionaries = dictionaries.astype(np.float32)
        self._grams = self._dictionaries @ self._dictionaries.mT

    def select_atoms(
        self, signals: np.ndarray, step_count: int, most_orthogonal: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each signal's mask of selected atoms, and its energy within their span.

        `signals` is (dictionaries, count, dimensions). Each step selects the atom most correlated
        with the residual, as in OMP. With `most_orthogonal` it selects the least correlated one,
        which is the backward greedy pursuit of the analysis model.
        """
        correlations = signals.astype(np.float32, copy=False) @ self._dictionaries.mT
        is_selected = np.zeros(correlations.shape, np.bool_)
        energies = np.zeros(signals.shape[:2], np.float32)
        _run_pursuit(
            self._grams,
            correlations,
            step_count,
            -1 if most_orthogonal else 1,
            is_selected,
            energies,
        )
        return is_selected, energies


@jit_compile
def _run_pursuit(
    grams: np.ndarray,
    correlations: np.ndarray,
    step_count: int,
    score_sign: int,
    is_selected: np.ndarray,
    energies: np.ndarray,
) -> None:
    """Run Gram-Schmidt on inner products, so the cost is independent of the signal dimension."""
    atom_count = grams.shape[1]
    directions = np.empty((step_count, atom_count), np.float32)
    residual_energies = np.empty(atom_count, np.float32)
    for dictionary in range(len(grams)):
        for signal in range(correlations.shape[1]):
            residual_correlations = correlations[dictionary, signal]
            for atom in range(atom_count):
                residual_energies[atom] = grams[dictionary, atom, atom]
            for step in range(step_count):
                best_atom, best_score = -1, 0.0
                for atom in range(atom_count):
                    score = score_sign * abs(residual_correlations[atom])
                    if residual_energies[atom] > DEPENDENT_ENERGY and (
                        best_atom < 0 or score > best_score
                    ):
                        best_atom, best_score = atom, score
                if best_atom < 0:
                    break
                direction = directions[step]
                for atom in range(atom_count):
                    direction[atom] = grams[dictionary, best_atom, atom]
                for previous_step in range(step):
                    projection = directions[previous_step, best_atom]
                    for atom in range(atom_count):
                        direction[atom] -= projection * directions[previous_step, atom]
                scale = np.float32(1) / np.sqrt(residual_energies[best_atom])
                coefficient = residual_correlations[best_atom] * scale
                for atom in range(atom_count):
                    direction[atom] *= scale
                    residual_correlations[atom] -= coefficient * direction[atom]
                    residual_energies[atom] -= direction[atom] * direction[atom]
                is_selected[dictionary, signal, best_atom] = True
                energies[dictionary, signal] += coefficient * coefficient
