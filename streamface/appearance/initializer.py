"""Predicts the search's initial shape, in the user's scheme, from the tracker's 68 landmarks."""

from dataclasses import dataclass

import numpy as np

from streamface.appearance.shapes import compute_mean_shape, fit_similarity, from_vector, to_vector

FOLD_COUNT = 5
_RIDGE_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
# The width, in face radii, of the Gaussian that weights landmarks by their distance to a point.
_NEIGHBOURHOOD_SIGMA = 0.2


@dataclass(frozen=True)
class ShapeInitializer:
    """A linear map between the two landmark schemes, in the tracked face's aligned coordinates."""

    reference: np.ndarray
    offset: np.ndarray
    mapping: np.ndarray

    def predict_shape(self, landmarks: np.ndarray) -> np.ndarray:
        scaled_rotation, centre = fit_similarity(landmarks, self.reference)
        vector = to_vector((landmarks - centre) / scaled_rotation) @ self.mapping + self.offset
        return from_vector(vector) * scaled_rotation + centre


def split_folds(
    example_count: int, fold_count: int = FOLD_COUNT
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each fold's (training, held-out) indices.

    Folds are contiguous, because adjacent examples often show the same person.
    """
    indices = np.arange(example_count)
    return [
        (np.delete(indices, held_out_indices), held_out_indices)
        for held_out_indices in np.array_split(indices, min(fold_count, example_count))
    ]


def fit_initializer(
    landmarks: np.ndarray, shapes: np.ndarray
) -> tuple[ShapeInitializer, np.ndarray]:
    """Return the initializer, and its cross-validated prediction for each example."""

    def predict_held_out(ridge: float) -> np.ndarray:
        return np.vstack(
            [
                _fit_linear_map(
                    landmarks[training_indices], shapes[training_indices], ridge
                ).predict_shape(landmarks[held_out_indices])
                for training_indices, held_out_indices in split_folds(len(shapes))
            ]
        )

    predictions = np.array([predict_held_out(ridge) for ridge in _RIDGE_PENALTIES])
    best_index = (
        (np.abs(predictions - shapes).mean(axis=2) / shapes.std(axis=1)).mean(axis=1).argmin()
    )
    return _fit_linear_map(landmarks, shapes, _RIDGE_PENALTIES[best_index]), predictions[best_index]


def _fit_linear_map(landmarks: np.ndarray, shapes: np.ndarray, ridge: float) -> ShapeInitializer:
    reference = compute_mean_shape(landmarks)
    scaled_rotation, centre = fit_similarity(landmarks, reference)
    aligned_landmarks, aligned_shapes = (
        (landmarks - centre) / scaled_rotation,
        (shapes - centre) / scaled_rotation,
    )
    # The prior, which dominates with few examples, translates a point with its nearest landmarks.
    distances = (
        np.abs(aligned_landmarks.mean(axis=0)[:, None] - aligned_shapes.mean(axis=0))
        / _NEIGHBOURHOOD_SIGMA
    )
    proximity_weights = np.exp((distances.min(axis=0) ** 2 - distances**2) / 2)
    mapping = np.kron(np.eye(2), proximity_weights / proximity_weights.sum(axis=0))
    inputs, outputs = to_vector(aligned_landmarks), to_vector(aligned_shapes)
    centred_inputs = inputs - inputs.mean(axis=0)
    mapping += np.linalg.solve(
        centred_inputs.T @ centred_inputs + ridge * np.eye(len(mapping)),
        centred_inputs.T @ (outputs - inputs @ mapping),
    )
    return ShapeInitializer(reference, (outputs - inputs @ mapping).mean(axis=0), mapping)
