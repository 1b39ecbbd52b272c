"""Learns a synthesis dictionary by alternating the lasso with updates of the atoms."""

import numpy as np

from streamface.sparse.lasso import Lasso


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit L2 norm. Zero rows are unchanged."""
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def learn_dictionary(
    signals: np.ndarray,
    atom_count: int,
    penalty: float,
    rng: np.random.Generator,
    iteration_count: int = 20,
    batch_size: int = 2048,
) -> np.ndarray:
    """Return (atom_count, dimensions) unit atoms that minimise the lasso cost of `signals`.

    Each iteration codes one random batch, so the run time is independent of the signal count. For
    coupled dictionaries, concatenate each pair of signals and split the atoms at that column.
    """
    signals = signals.astype(np.float32, copy=False)
    initial_atoms = signals[rng.choice(len(signals), atom_count, replace=len(signals) < atom_count)]
    atoms = normalize_rows(
        normalize_rows(initial_atoms) + 0.01 * rng.standard_normal(initial_atoms.shape, np.float32)
    )
    code_gram = np.zeros((atom_count, atom_count), np.float32)
    code_signal_products = np.zeros_like(atoms)
    for iteration in range(iteration_count):
        batch = signals[rng.choice(len(signals), min(batch_size, len(signals)), replace=False)]
        codes = Lasso(atoms, penalty).solve(batch, iteration_count=25)
        # Statistics of earlier iterations refer to outdated atoms, so they decay.
        decay = 0.5 * iteration / iteration_count
        code_gram = decay * code_gram + codes.T @ codes
        code_signal_products = decay * code_signal_products + codes.T @ batch
        residuals = batch - codes @ atoms
        descending_error_order = np.argsort(-np.vecdot(residuals, residuals))
        for index in range(atom_count):
            if code_gram[index, index] > 0:
                atom = (
                    code_signal_products[index]
                    - code_gram[index] @ atoms
                    + code_gram[index, index] * atoms[index]
                )
            else:
                atom = residuals[descending_error_order[index % len(batch)]] + 1e-3 * atoms[index]
            atoms[index] = normalize_rows(atom)
    return atoms
