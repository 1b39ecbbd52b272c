"""Build the 3D shape model: python -m tools.train.face_shape LABELS.npz.

The mean is the labels'. The expression modes are ICT-FaceKit's, so that they hold no rigid motion.
The identity modes are that kit's too, plus whatever else varies in the labels.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from streamface import face_shape
from streamface.imaging.landmarks import INNER, JAW, MIRROR_INDICES
from streamface.models.files import save_model
from tools.render.kit import LEVELLING, load_kit
from tools.render.raster import rasterize
from tools.train.geometry import (
    compute_radius,
    fit_rotation,
    mirror_shape,
    subtract_centroid,
    symmetrize_shape,
)
from tools.train.relief import load_skin_mesh

_IDENTITY_MODE_COUNT, _EXPRESSION_MODE_COUNT = 24, 16
_EXPRESSION_SAMPLE_COUNT = 8000


def _compute_modes(samples: np.ndarray, mode_count: int) -> np.ndarray:
    """Principal components of the samples and their mirror images, scaled to unit variance."""
    rows = np.concatenate([samples, mirror_shape(samples)]).reshape(-1, 204)
    variances, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    return (directions * np.sqrt(abs(variances))).T[::-1][:mode_count].reshape(-1, 68, 3)


def _compute_visibility_table() -> np.ndarray:
    vertices, triangles, landmark_vertices = load_skin_mesh()
    # The jaw points lie just behind the outline of a frontal face, and count as visible.
    tolerance_mm = np.full(68, 9.0)
    tolerance_mm[JAW] = 30.0
    step_deg = face_shape.VIEW_STEP_DEG
    elevations, azimuths = np.arange(-90, 91, step_deg), np.arange(-180, 181, step_deg)
    visible = np.zeros((len(elevations), len(azimuths), 68), bool)
    for row, column in np.ndindex(visible.shape[:2]):
        view = Rotation.from_euler("yx", [-azimuths[column], elevations[row]], degrees=True)
        projected_vertices = (view.apply(vertices) * [0.5, 0.5, 1] + [80, 80, 0]).astype(np.float32)
        depth = rasterize(
            projected_vertices, triangles, projected_vertices[:, :1].copy(), 160, 160
        )[1]
        x, y = projected_vertices[landmark_vertices, :2].round().astype(int).T
        max_depth = np.max([depth[y + j, x + i] for i in (-1, 0, 1) for j in (-1, 0, 1)], axis=0)
        visible[row, column] = projected_vertices[landmark_vertices, 2] < max_depth + tolerance_mm
    return visible & visible[:, ::-1][..., MIRROR_INDICES]


def _compute_expression_modes(rng: np.random.Generator) -> np.ndarray:
    kit, count = load_kit(), _EXPRESSION_SAMPLE_COUNT
    names = list(kit.expression)
    deltas = np.array([kit.expression[name][kit.landmarks] for name in names]) @ LEVELLING.T
    weights = rng.random((count, len(names))) * (rng.random((count, len(names))) < 0.08)
    for name in ("eyeBlink", "mouthSmile"):
        pair = [names.index(f"{name}_L"), names.index(f"{name}_R")]
        weights[:, pair] = rng.random((count, 1)) * (rng.random((count, 1)) < 0.4)
    weights[:, names.index("jawOpen")] = 0.6 * rng.random(count) ** 3
    return _compute_modes(np.tensordot(weights, deltas, 1), _EXPRESSION_MODE_COUNT)


def main(labels_path: Path) -> None:
    rng, kit = np.random.default_rng(0), load_kit()
    kit_shape = kit.neutral[kit.landmarks] @ LEVELLING.T
    points = np.load(labels_path)["points"].astype(float)
    points = points[np.isfinite(points[:, 0, 0])]
    shapes = subtract_centroid(points) @ fit_rotation(kit_shape, points)
    shapes *= (compute_radius(kit_shape[INNER]) / compute_radius(shapes[:, INNER]))[:, None, None]
    mean = symmetrize_shape(shapes.mean(0))

    expression = _compute_expression_modes(rng)
    basis, residuals = expression.reshape(-1, 204), (shapes - mean).reshape(-1, 204)
    gram = basis @ basis.T + 25 * np.eye(_EXPRESSION_MODE_COUNT)
    residuals -= np.linalg.solve(gram, basis @ residuals.T).T @ basis
    identities = np.tensordot(
        rng.normal(size=(len(shapes), 100)), kit.identity[:, kit.landmarks], 1
    )
    variations = np.concatenate([residuals.reshape(-1, 68, 3), 0.5 * identities @ LEVELLING.T])
    arrays = {
        "mean_mm": mean,
        "identity_mm": _compute_modes(subtract_centroid(variations), _IDENTITY_MODE_COUNT),
        "expression_mm": expression,
        "seen_from": _compute_visibility_table(),
    }
    save_model(face_shape.MODEL_PATH, face_shape.KIND, face_shape.VERSION, arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
