"""Analysis K-SVD (Rubinstein, Peleg and Elad 2013; Zhang's algorithm 2 of 4.3.2.2)."""

import numpy as np

from streamface.sparse.dictionary import normalize_rows
from streamface.sparse.pursuit import Pursuit

DUPLICATE_COSINE = 0.95


def learn_operator(
    signals: np.ndarray,
    row_count: int,
    cosparsity: int,
    iteration_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (row_count, dimensions) unit rows, `cosparsity` nearly orthogonal to each signal."""
    signals = signals.astype(np.float32)
    dimension_count = signals.shape[1]
    # Rows are initialised as random combinations of the lowest-variance directions.
    minor_axes = np.linalg.eigh(signals.T @ signals)[1].T[: (cosparsity + dimension_count) // 2]
    rows = normalize_rows(
        rng.standard_normal((row_count, len(minor_axes)), np.float32) @ minor_axes
    )
    for _ in range(iteration_count):
        pursuit = Pursuit(rows[None])
        (cosupports,), _ = pursuit.select_atoms(signals[None], cosparsity, most_orthogonal=True)
        for index in range(row_count):
            orthogonal_signals = signals[cosupports[:, index]]
            if len(orthogonal_signals) < dimension_count:
                continue
            row = np.linalg.eigh(orthogonal_signals.T @ orthogonal_signals)[1][:, 0]
            # Without this check, all rows converge to the single lowest-variance direction.
            if np.abs(np.delete(rows, index, axis=0) @ row).max() < DUPLICATE_COSINE:
                rows[index] = row
    return rows
