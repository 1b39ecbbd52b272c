"""The combined model of shape and texture (Zhang's eq. 3.8 to 3.10)."""

from dataclasses import dataclass

import numpy as np

from streamface.appearance.embeddings import Embedding, EmbeddingName, fit_embedding


@dataclass(frozen=True)
class Settings:
    embedding: EmbeddingName = "kspca"
    shape_variance_fraction: float = 0.995
    """The fraction of the variance that the shape embedding retains."""
    texture_variance_fraction: float = 0.95
    """The fraction of the variance that the texture and combined embeddings each retain."""
    kernel_width: float = 3.0


@dataclass(frozen=True)
class CombinedModel:
    """Encodes aligned shape vectors and textures as appearance parameters, and decodes them."""

    shape: Embedding
    texture: Embedding
    combined: Embedding
    shape_weight: np.ndarray
    """Scales the shape parameters to the total variance of the texture parameters."""

    @classmethod
    def fit(cls, shapes: np.ndarray, textures: np.ndarray, settings: Settings) -> CombinedModel:
        def fit_configured_embedding(samples: np.ndarray, variance_fraction: float) -> Embedding:
            return fit_embedding(
                settings.embedding, samples, variance_fraction, settings.kernel_width
            )

        shape_embedding, texture_embedding = (
            fit_configured_embedding(shapes, settings.shape_variance_fraction),
            fit_configured_embedding(textures, settings.texture_variance_fraction),
        )
        shape_parameters, texture_parameters = (
            shape_embedding.encode(shapes),
            texture_embedding.encode(textures),
        )
        shape_weight = np.sqrt(
            (texture_parameters.var(axis=0).sum() + 1e-9)
            / (shape_parameters.var(axis=0).sum() + 1e-9)
        )
        joint_parameters = np.hstack([shape_parameters * shape_weight, texture_parameters])
        return cls(
            shape_embedding,
            texture_embedding,
            fit_configured_embedding(joint_parameters, settings.texture_variance_fraction),
            shape_weight,
        )

    def encode(self, shapes: np.ndarray, textures: np.ndarray) -> np.ndarray:
        parameter_blocks = [
            self.shape.encode(shapes) * self.shape_weight,
            self.texture.encode(textures),
        ]
        return self.combined.encode(np.hstack(parameter_blocks))

    def decode(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shape_parameters, texture_parameters = np.hsplit(
            self.combined.decode(parameters), [len(self.shape.modes)]
        )
        return self.shape.decode(shape_parameters / self.shape_weight), self.texture.decode(
            texture_parameters
        )

    def compute_residuals(self, shapes: np.ndarray, textures: np.ndarray) -> np.ndarray:
        """Return each texture's reconstruction residual, given the shape it was sampled at."""
        return textures - self.decode(self.encode(shapes, textures))[1]
