"""Image reconstruction from jets (Okada 4.2.4.3, after Pötzsch et al. 1996)."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from streamface.gabor.jets import GaborBank


def reconstruct(
    bank: GaborBank,
    jets: np.ndarray,
    points: np.ndarray,
    shape: tuple[int, int],
    damping: float = 0.02,
) -> np.ndarray:
    """Return the minimum-norm image of `shape` (height, width) with complex `jets` at `points`.

    Its grey levels are relative, because jets have no DC component. Synthesised jets are slightly
    inconsistent where neighbouring wavelets overlap. `damping`, a ridge penalty as a fraction of
    each wavelet's energy, suppresses the resulting ringing.
    """
    # The margin avoids truncated wavelets, so `apply_adjoint` is the exact adjoint of `jets`.
    margin = bank.radius
    padded_shape = (shape[0] + 2 * margin, shape[1] + 2 * margin)
    points = np.clip(points, 0, [shape[1] - 1, shape[0] - 1]) + margin
    # Precondition the solver: a wavelet's energy is proportional to its frequency squared.
    gains = 1 / np.linalg.norm(bank.wave_vectors, axis=1)
    unit_jet = np.zeros((1, len(gains)), complex)
    unit_jet[0, 0] = gains[0]
    ridge = damping * float(np.square(bank.apply_adjoint(unit_jet, points[:1], padded_shape)).sum())

    def synthesize_image(weights: np.ndarray) -> np.ndarray:
        return bank.apply_adjoint(
            weights.view(complex).reshape(jets.shape) * gains, points, padded_shape
        )

    def flatten_responses(responses: np.ndarray) -> np.ndarray:
        return (responses * gains).astype(complex).ravel().view(float)

    gram_operator = LinearOperator(
        (2 * jets.size, 2 * jets.size),
        lambda weights: (
            flatten_responses(bank.jets(synthesize_image(weights), points)) + ridge * weights
        ),
        dtype=float,
    )
    weights, _ = cg(gram_operator, flatten_responses(jets), rtol=3e-3, maxiter=60)
    return synthesize_image(weights)[margin:-margin, margin:-margin]
