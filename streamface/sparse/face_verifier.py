"""Distinguishes faces from other image regions, by the view classifiers' features."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class FaceVerifier:
    """A perceptron with one hidden ReLU layer. A score under `threshold` is not a face."""

    hidden_weights: np.ndarray
    hidden_biases: np.ndarray
    output_weights: np.ndarray
    threshold: np.ndarray
    """A scalar, which includes the output layer's bias."""

    def compute_scores(self, feature_maps: np.ndarray) -> np.ndarray:
        """Return (count,) scores for (count, rows, columns, channels) feature maps."""
        features = feature_maps.reshape(len(feature_maps), -1)
        activations = np.maximum(features @ self.hidden_weights + self.hidden_biases, 0)
        return activations @ self.output_weights

    def verify_faces(self, feature_maps: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the `feature_maps` that are faces."""
        return self.compute_scores(feature_maps) >= self.threshold
