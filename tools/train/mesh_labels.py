"""Convert MediaPipe's meshes to 68 points with depth: python -m tools.train.mesh_labels WORK.

Renders, whose points and pose are exact, calibrate the conversion. ICT-FaceKit's shape model then
supplies the depth. Writes WORK/mesh_labels.npz, with NaN for a crop that has no reliable mesh.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from streamface.imaging.landmarks import INNER, JAW
from tools.benchmark.mediapipe_peer import MESH_POINTS
from tools.render.kit import LEVELLING, load_kit
from tools.train.geometry import (
    compute_radius,
    fit_rotation,
    subtract_centroid,
    symmetrize_shape,
)
from tools.train.image_archive import load_labels

# MediaPipe's pose and points degrade past these.
_MAX_YAW_DEG, _MAX_PITCH_DEG = 48, 40
_RIGID_POINTS = np.r_[0:4, 13:17, 27:48]
_INNER_NOISE_MM, _JAW_NOISE_MM = 1.5, 2.5
_EXPRESSION_SIGMA = 0.25
_MAX_RESIDUAL_MM = 2.2


def _to_angles(rotations: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(rotations).as_euler("YXZ", degrees=True)


class MeshCalibration:
    """The constant offsets of MediaPipe's points, and the slopes of its angles."""

    def __init__(self, meshes: np.ndarray, points: np.ndarray, rotations: np.ndarray) -> None:
        shapes = subtract_centroid(meshes) @ rotations / compute_radius(meshes)[:, None, None]
        angles = _to_angles(rotations)
        is_frontal = (abs(angles[:, :2]) < 20).all(1)
        self._mean_shape = symmetrize_shape(shapes[is_frontal].mean(0))[_RIGID_POINTS]
        measured_angles = _to_angles(fit_rotation(self._mean_shape, meshes[:, _RIGID_POINTS]))
        self._slopes, self._intercepts = np.transpose(
            [np.polyfit(angles[:, axis], measured_angles[:, axis], 1) for axis in range(3)]
        )
        self._intercepts[[0, 2]] = 0
        print(f"MediaPipe's slopes of yaw, pitch and roll: {self._slopes.round(3)}")
        projections = self._compute_projections(meshes).reshape(-1, 3)
        residuals = (points - meshes)[..., :2].transpose(0, 2, 1).reshape(-1, 68)
        self._offsets = symmetrize_shape(np.linalg.lstsq(projections, residuals)[0].T)

    def _compute_projections(self, meshes: np.ndarray) -> np.ndarray:
        return self.estimate_rotations(meshes)[:, :2] * compute_radius(meshes)[:, None, None]

    def estimate_rotations(self, meshes: np.ndarray) -> np.ndarray:
        measured_angles = _to_angles(fit_rotation(self._mean_shape, meshes[:, _RIGID_POINTS]))
        angles = (measured_angles - self._intercepts) / self._slopes
        return Rotation.from_euler("YXZ", angles, degrees=True).as_matrix()

    def estimate_points(self, meshes: np.ndarray) -> np.ndarray:
        return meshes[..., :2] + self._offsets @ self._compute_projections(meshes).mT


def _load_calibration(work_directory: Path) -> MeshCalibration:
    meshes = np.load(work_directory / "render_meshes.npy")[:, MESH_POINTS].astype(float)
    labels = np.load(work_directory / "calibration/labels.npz")
    points, rotations = labels["points"], labels["rotations"]
    errors = np.linalg.norm((meshes - points)[:, INNER, :2], axis=2).mean(1)
    is_usable = errors < 0.12 * compute_radius(points)
    is_usable &= (abs(_to_angles(rotations)[:, :2]) < [_MAX_YAW_DEG, _MAX_PITCH_DEG]).all(1)
    return MeshCalibration(meshes[is_usable], points[is_usable], rotations[is_usable])


def _load_shape_model() -> tuple[np.ndarray, np.ndarray]:
    """The kit's mean landmarks, and its identity and expression modes with unit variance."""
    kit = load_kit()
    expressions = np.array([deltas[kit.landmarks] for deltas in kit.expression.values()])
    modes = np.concatenate([kit.identity[:, kit.landmarks], _EXPRESSION_SIGMA * expressions])
    _, singular_values, directions = np.linalg.svd(modes.reshape(len(modes), -1), False)
    modes = (singular_values[:, None] * directions)[:60].reshape(-1, 68, 3)
    return subtract_centroid(kit.neutral[kit.landmarks]) @ LEVELLING.T, modes @ LEVELLING.T


def _fit_shape(
    mean_shape: np.ndarray, modes: np.ndarray, targets: np.ndarray, rotation: np.ndarray
) -> np.ndarray:
    """(68, 3) points from (68, 2) `targets`, or NaN if the shape model cannot explain them."""
    rotated_shape = mean_shape @ rotation.T
    scale = compute_radius(targets) / compute_radius(rotated_shape[:, :2])
    shifts = np.broadcast_to(100 * np.eye(3)[:2, None], (2, 68, 3))
    basis = np.concatenate([shifts, rotated_shape[None], modes @ rotation.T])
    noise_mm = np.full((68, 1), _INNER_NOISE_MM)
    noise_mm[JAW] = _JAW_NOISE_MM
    design = (basis[..., :2] / noise_mm).reshape(len(basis), -1)
    residuals = subtract_centroid(targets) / scale - rotated_shape[:, :2]
    weights = np.linalg.solve(
        design @ design.T + np.eye(len(basis)), design @ (residuals / noise_mm).ravel()
    )
    points = (rotated_shape + np.tensordot(weights, basis, 1)) * scale + [*targets.mean(0), 0]
    if np.linalg.norm(points[:, :2] - targets, axis=1).mean() > _MAX_RESIDUAL_MM * scale:
        return np.full_like(points, np.nan)
    # The shape model is too stiff for eyelids and lips.
    points[INNER, :2] = targets[INNER]
    points[:, 2] -= points[:, 2].mean()
    return points


def main(work_directory: Path) -> None:
    crops, calibration = (
        load_labels(work_directory / "crops.npz"),
        _load_calibration(work_directory),
    )
    indices = np.flatnonzero(crops["mesh_index"] >= 0)
    meshes = np.load(work_directory / "portrait_meshes.npy")[:, MESH_POINTS]
    meshes = meshes[crops["mesh_index"][indices]] * crops["scale"][indices, None, None]
    meshes[..., :2] += crops["shift"][indices, None]
    rotations, targets = calibration.estimate_rotations(meshes), calibration.estimate_points(meshes)
    is_reliable = (abs(_to_angles(rotations)[:, :2]) < [_MAX_YAW_DEG, _MAX_PITCH_DEG]).all(1)
    points = np.full((len(crops["dataset"]), 68, 3), np.nan, np.float32)
    mean_shape, modes = _load_shape_model()
    for row in np.flatnonzero(is_reliable):
        points[indices[row]] = _fit_shape(mean_shape, modes, targets[row], rotations[row])
    np.savez_compressed(work_directory / "mesh_labels.npz", points=points.astype(np.float16))
    print(f"{np.isfinite(points[:, 0, 0]).sum()} of {len(points)} crops are labelled")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
