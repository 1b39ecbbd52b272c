"""Build the generic pose model from the 3D shape model: python -m tools.train.pose."""

from dataclasses import asdict
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from streamface.face_shape import FaceShape, load_face_shape
from streamface.imaging.landmarks import MOUTH
from streamface.models.files import save_model
from streamface.pose import generic
from streamface.pose.lpcmap import LPCMAP
from streamface.pose.samples import Samples
from tools.train.geometry import mirror_shape

CENTERS_DEG = list(product(range(-120, 121, 30), range(-90, 91, 30)))
MAX_OFFSET_DEG = 15.0
SIGMA_DEG = 13.0
VIEW_COUNT = 8000
SHAPE_COMPONENT_COUNT = 56
NOISE_MM = 2.0
STRETCH_SIGMA, DEPTH_STRETCH_SIGMA = 0.02, 0.08
# Expressions are exaggerated, so that the analysis maps become invariant to them.
EXPRESSION_GAIN = 4.0
IMPUTED_EXPRESSION_COUNT, IMPUTED_IDENTITY_COUNT = 11, 6


def _flatten_shapes(shapes: np.ndarray) -> np.ndarray:
    return shapes.swapaxes(-1, -2).reshape(*shapes.shape[:-2], -1)


def _sample_shapes(face: FaceShape, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return head-frame shapes and angle offsets, with negated and mirrored copies for symmetry."""
    modes = np.concatenate([face.identity_mm, EXPRESSION_GAIN * face.expression_mm])
    deltas = np.tensordot(rng.normal(size=(VIEW_COUNT // 8, len(modes))), modes, 1)
    noise = rng.normal(0, NOISE_MM, deltas.shape)
    noise[:, MOUTH] *= 2
    # Expression changes a face's measured centre and size, so the maps must ignore those too.
    scale_deltas = rng.normal(0, 0.05, (len(deltas), 1, 1)) * face.mean_mm
    deltas += noise + scale_deltas + rng.normal(0, 3, (len(deltas), 1, 3))
    shapes = face.mean_mm + np.concatenate([deltas, -deltas, deltas, -deltas])
    offsets = rng.uniform(-MAX_OFFSET_DEG, MAX_OFFSET_DEG, (VIEW_COUNT // 8, 3))
    offsets = np.concatenate([offsets, offsets, -offsets, -offsets])
    mirrored_offsets = offsets * [-1, 1, -1]
    return np.concatenate([shapes, mirror_shape(shapes)]), np.concatenate(
        [offsets, mirrored_offsets]
    )


def _sample_distortions(rng: np.random.Generator) -> np.ndarray:
    """Return camera-frame stretches, which model off-axis perspective and errors of depth scale."""
    sigmas = [STRETCH_SIGMA, STRETCH_SIGMA, DEPTH_STRETCH_SIGMA]
    aspect, skew, depth = rng.normal(0, sigmas, (VIEW_COUNT // 16, 3)).T
    zero = np.zeros_like(aspect)
    stretches = np.transpose([[aspect, skew, zero], [skew, -aspect, zero], [zero, zero, depth]])
    stretches = np.tile(np.stack([stretches, -stretches], axis=1).reshape(-1, 3, 3), (4, 1, 1))
    return np.eye(3) + np.concatenate([stretches, stretches * np.outer([-1, 1, 1], [-1, 1, 1])])


def _fit_local_maps(
    shapes: np.ndarray, angles: np.ndarray, distortions: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return one local model's synthesis map, and its analysis maps with and without depth."""
    views = shapes @ Rotation.from_euler("yxz", angles, degrees=True).as_matrix().mT @ distortions
    model_3d, model_2d = (
        LPCMAP.fit(Samples(angles, points), "B", SHAPE_COMPONENT_COUNT, ridge=0)
        for points in (views, views * [1, 1, 0])
    )
    sin_yaw, sin_pitch, _, cos_yaw, cos_pitch, cos_roll, constant = (
        model_3d.pose_to_shape @ model_3d.shape_basis
    ).reshape(7, -1, 3)
    # Roll is removed exactly before the model is evaluated, so its terms are constants.
    synthesis = [sin_yaw, sin_pitch, cos_yaw, cos_pitch, model_3d.mean_shape + constant + cos_roll]
    analyses = [
        (model.shape_to_pose.T @ model.shape_basis).reshape(3, -1, 3)
        for model in (model_3d, model_2d)
    ]
    return tuple(_flatten_shapes(np.array(maps)) for maps in (synthesis, *analyses))


def train_generic_model(face: FaceShape) -> generic.GenericModel:
    rng = np.random.default_rng(0)
    (shapes, offsets), distortions = _sample_shapes(face, rng), _sample_distortions(rng)
    local_maps = [
        _fit_local_maps(shapes, offsets + np.array([*center, 0]), distortions)
        for center in CENTERS_DEG
    ]
    synthesis, analysis, flat_analysis = (np.array(maps) for maps in zip(*local_maps, strict=True))

    mean = face.mean_mm
    shifts = np.broadcast_to(np.eye(3)[:, None], (3, *mean.shape))
    rigid_basis = np.concatenate([shifts, mean[None], np.cross(np.eye(3)[:, None], mean)])
    expression = EXPRESSION_GAIN * face.expression_mm[:IMPUTED_EXPRESSION_COUNT]
    identity = face.identity_mm[:IMPUTED_IDENTITY_COUNT]
    modes = _flatten_shapes(np.concatenate([rigid_basis, expression, identity]))
    priors = np.where(np.arange(len(modes)) < len(rigid_basis), 1e-6, (2 * NOISE_MM) ** 2)
    motion_modes = modes[: len(rigid_basis) + len(expression)]
    gram = motion_modes @ motion_modes.T + np.diag(priors[: len(motion_modes)])
    placement = np.linalg.solve(gram, motion_modes)[:4]
    centers = np.radians([(*center, SIGMA_DEG) for center in CENTERS_DEG])
    return generic.GenericModel(
        _flatten_shapes(mean), centers, synthesis, analysis, flat_analysis, modes, priors, placement
    )


def main() -> None:
    model = asdict(train_generic_model(load_face_shape()))
    arrays = {name: values.astype(np.float32) for name, values in model.items()}
    save_model(generic.MODEL_PATH, generic.KIND, generic.VERSION, arrays)


if __name__ == "__main__":
    main()
