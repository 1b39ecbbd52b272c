"""The thesis's AAM search (Zhang 3.2.1), on grey levels and with a fixed Jacobian.

It exists to reproduce table 3.1. The `aam` stage uses a more accurate search.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from streamface.appearance.combined import CombinedModel, Settings
from streamface.appearance.shapes import (
    align_shapes,
    compute_mean_shape,
    fit_similarity,
    from_vector,
    to_vector,
)
from streamface.appearance.textures import compute_warp_weights, sample_textures
from streamface.appearance.training import Example

SPACING = 0.06
STEP_SIZES = np.array([[1.0], [0.75], [0.5], [0.25]])
MAX_ITERATIONS = 30
POSE_STEP = 0.04


class ClassicAam:
    """A state vector is the appearance parameters, followed by 4 similarity parameters."""

    def __init__(self, examples: Sequence[Example], settings: Settings) -> None:
        shapes = np.array([example.shape for example in examples])
        images = [_smooth_patch(example.patch.pixels) for example in examples]
        self.reference = compute_mean_shape(shapes)
        self._weights = compute_warp_weights(self.reference, SPACING, margin=0)
        shape_vectors = to_vector(align_shapes(shapes, self.reference))
        textures = np.vstack(
            [
                sample_textures(image, shape[None], self._weights)
                for image, shape in zip(images, shapes, strict=True)
            ]
        )
        self.appearance = CombinedModel.fit(shape_vectors, textures, settings)
        parameters = self.appearance.encode(shape_vectors, textures)
        steps = np.append(parameters.std(axis=0) / 2, [POSE_STEP] * 4)
        # Eq. 3.14: the residual's derivative for each parameter, averaged over the images.
        jacobian = np.zeros((len(steps), textures.shape[1]))
        for image, shape, image_parameters in zip(images, shapes, parameters, strict=True):
            for sign in (1, -1):
                states = np.append(image_parameters, np.zeros(4)) + sign * np.diag(steps)
                jacobian += sign * self._evaluate_states(image, states, shape)[1]
        self._update_matrix = np.linalg.pinv(jacobian / (2 * len(images))) * steps
        self._limits = np.append(self.appearance.combined.limits, [0.5] * 4)

    def search_shape(
        self, pixels: np.ndarray, initial_shape: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Iterate from the mean face, aligned to `initial_shape`, while the error decreases."""
        image, state = _smooth_patch(pixels), np.zeros(len(self._limits))
        (shape,), (residual,) = self._evaluate_states(image, state[None], initial_shape)
        for _ in range(MAX_ITERATIONS):
            states = state - STEP_SIZES * (residual @ self._update_matrix)
            states = np.clip(states, -self._limits, self._limits)
            shapes, residuals = self._evaluate_states(image, states, initial_shape)
            errors = np.vecdot(residuals, residuals)
            best_index = errors.argmin()
            if errors[best_index] >= residual @ residual:
                break
            state, shape, residual = states[best_index], shapes[best_index], residuals[best_index]
        return shape, float(residual @ residual)

    def _evaluate_states(
        self, image: np.ndarray, states: np.ndarray, initial_shape: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's shape, and its residual: the sampled texture minus the model's."""
        shape_vectors, textures = self.appearance.decode(states[:, :-4].astype(np.float32))
        scale_rotation, translation = from_vector(states[:, -4:]).T[..., None]
        factor, centre = fit_similarity(initial_shape, self.reference)
        shapes = (from_vector(shape_vectors) * (1 + scale_rotation) + translation) * factor + centre
        return shapes, sample_textures(image, shapes, self._weights) - textures


def _smooth_patch(pixels: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 0.7)
