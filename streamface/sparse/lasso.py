"""Two solvers of the lasso: minimise |signal - code @ atoms|² / 2 + penalty * |code|₁."""

import numpy as np

OVER_RELAXATION = 1.7
EPSILON = 1e-12


def exact_lasso(atoms: np.ndarray, signal: np.ndarray, penalty: float) -> np.ndarray:
    """Return the code of one signal, by following the regularisation path (LARS)."""
    atoms = atoms.astype(np.float64)
    code = np.zeros(len(atoms))
    correlations = atoms @ signal
    path_penalty = np.abs(correlations).max()
    active_indices = [int(np.abs(correlations).argmax())]
    while path_penalty > penalty:
        active_atoms = atoms[active_indices]
        direction = np.linalg.solve(
            active_atoms @ active_atoms.T, np.sign(correlations[active_indices])
        )
        slopes = atoms @ (direction @ active_atoms)
        entry_steps = np.minimum(
            _compute_breakpoint_steps(path_penalty - correlations, 1 - slopes),
            _compute_breakpoint_steps(path_penalty + correlations, 1 + slopes),
        )
        entry_steps[active_indices] = np.inf
        exit_steps = _compute_breakpoint_steps(
            np.abs(code[active_indices]), -direction * np.sign(code[active_indices])
        )
        remaining_step = path_penalty - penalty
        step = min(entry_steps.min(), exit_steps.min(), remaining_step)
        code[active_indices] += step * direction
        correlations -= step * slopes
        path_penalty -= step
        if step == remaining_step:
            break
        if step == exit_steps.min():
            code[active_indices.pop(exit_steps.argmin())] = 0
        else:
            active_indices.append(int(entry_steps.argmin()))
    return code


def _compute_breakpoint_steps(gaps: np.ndarray, rates: np.ndarray) -> np.ndarray:
    return np.where(rates > 1e-9, np.maximum(gaps, 0) / np.maximum(rates, EPSILON), np.inf)


class Lasso:
    """Solves the lasso for a batch of signals by ADMM, in float32. Atoms need about unit norm.

    With `occlusion`, the identity matrix is appended to the dictionary to absorb gross errors. Its
    coefficients come last in each code.
    """

    def __init__(self, atoms: np.ndarray, penalty: float, occlusion: bool = False) -> None:
        self.penalty = penalty
        self.occlusion = occlusion
        left_vectors, singular_values, right_vectors = np.linalg.svd(
            atoms.astype(np.float64), full_matrices=False
        )
        # In the basis of the right singular vectors, each iteration's linear system is diagonal.
        self._atoms = (left_vectors * singular_values).astype(np.float32)
        self._basis = right_vectors.astype(np.float32)
        self._eigenvalues = (singular_values**2).astype(np.float32)

    def solve(self, signals: np.ndarray, iteration_count: int = 50) -> np.ndarray:
        """Return the codes of (count, dimensions) `signals`."""
        signals = signals.astype(np.float32, copy=False)
        atom_count = len(self._atoms)
        # ADMM converges fastest with a soft threshold near the magnitude of a small coefficient.
        norms = np.linalg.norm(signals, axis=1, keepdims=True)
        threshold = np.maximum(norms, self.penalty) * (0.03 if self.occlusion else 0.1)
        rho = self.penalty / threshold + self.occlusion
        gains = 1 / (rho + self._eigenvalues)
        target = signals @ self._basis.T
        code_length = atom_count + self.occlusion * signals.shape[1]
        state = np.zeros((len(signals), code_length), np.float32)
        dual = np.zeros_like(state)
        for _ in range(iteration_count):
            reflected_state = state - 2 * dual
            if self.occlusion:
                unoccluded_signals = signals - reflected_state[:, atom_count:]
                target = unoccluded_signals @ self._basis.T
            scaled_residuals = (target - reflected_state[:, :atom_count] @ self._atoms) * gains
            update = scaled_residuals @ self._atoms.T
            if self.occlusion:
                errors = unoccluded_signals / rho + (scaled_residuals - target / rho) @ self._basis
                update = np.concatenate([update, errors], axis=1)
            state += OVER_RELAXATION * (update - dual)
            dual = np.minimum(np.maximum(state, -threshold), threshold)
        return state - dual
