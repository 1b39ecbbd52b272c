"""Renders a person at any pose, from jets that a PWLM synthesises (Okada 3.3.4 and 7.2.4)."""

from collections.abc import Iterable
from itertools import product

import cv2
import numpy as np

from streamface.face_shape import load_face_shape
from streamface.gabor.jets import GaborBank
from streamface.gabor.reconstruction import reconstruct
from streamface.imaging.landmarks import MIRROR_INDICES
from streamface.pose.angles import Pose
from streamface.pose.estimator import estimate_pose
from streamface.pose.pwlm import PWLM
from streamface.pose.samples import Samples

SIDE_PX = 128
_RADIUS_PX = 33.0
_CENTERS = np.array(list(product(range(-80, 81, 20), range(-40, 41, 20))), float)
# Narrow wavelets overlap less, so their phases stay consistent when the landmarks move.
_BANK = GaborBank(sigma=2.2, shortest_wavelength_px=6.5)
# The cheeks have no landmarks, so jets are also sampled at the midpoints of these pairs.
_CHEEK_LANDMARK_PAIRS = np.array(
    [(1, 29), (2, 31), (3, 48), (6, 58), (41, 48), (15, 29), (14, 35), (13, 54), (10, 56), (46, 54)]
)


class PersonRenderer:
    """Texture is a PWLM of the views and their mirror images; shape is their 3D mean.

    The 3D shape can be rotated to poses that are not in the views, so one photo is sufficient.
    """

    def __init__(self, views: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> None:
        """Each view is a grey image, its (68, 3) shape, and its landmark visibility mask."""
        samples = []
        for gray, shape, visible in views:
            mirrored_shape = shape[MIRROR_INDICES] * [-1, 1, 1] + [gray.shape[1] - 1, 0, 0]
            samples += [
                _extract_sample(gray, shape, visible),
                _extract_sample(gray[:, ::-1], mirrored_shape, visible[MIRROR_INDICES]),
            ]
        angles, shapes, visible, jets, head_shapes = map(np.array, zip(*samples, strict=True))
        self._shape = head_shapes.mean(axis=0)
        self._model = PWLM.fit(Samples(angles, shapes, visible, jets), _CENTERS, ridge=2.0)

    def render(self, pose: Pose) -> np.ndarray:
        """Return a square grey image of `SIDE_PX` pixels."""
        angles, in_plane_rotation = _decompose_pose(pose)
        points = self._shape @ (in_plane_rotation.T @ pose.matrix())[:2].T + (SIDE_PX - 1) / 2
        visible = _append_cheek_points(load_face_shape().facing(pose.matrix()))
        jets = self._model.synthesize_texture(angles)
        visible &= jets.any(axis=1)
        image: np.ndarray = np.zeros((SIDE_PX, SIDE_PX), np.float32)
        if visible.any():
            image = reconstruct(_BANK, jets[visible], points[visible], (SIDE_PX, SIDE_PX), 0.4)
        center_px = np.full(2, (SIDE_PX - 1) / 2)
        warp = np.column_stack(
            [in_plane_rotation[:2, :2], center_px - in_plane_rotation[:2, :2] @ center_px]
        )
        image = cv2.warpAffine(image, warp, (SIDE_PX, SIDE_PX))
        return np.clip(140 + 30 * image / (image.std() + 1e-6), 0, 255).astype(np.uint8)


def _decompose_pose(pose: Pose) -> tuple[np.ndarray, np.ndarray]:
    """Return pan and tilt in degrees, and the matrix of the remaining in-plane rotation."""
    (_, xy, _), (_, yy, _), (zx, zy, zz) = pose.matrix()
    angles = np.degrees([np.arctan2(-zx, zz), np.arctan2(zy, np.hypot(zx, zz))])
    return angles, Pose(roll=np.degrees(np.arctan2(-xy, yy))).matrix()


def _append_cheek_points(values: np.ndarray) -> np.ndarray:
    pairs = values[_CHEEK_LANDMARK_PAIRS]
    return np.concatenate([values, pairs.all(1) if values.dtype == bool else pairs.mean(1)])


def _extract_sample(
    gray: np.ndarray, shape: np.ndarray, visible: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Normalise a view's roll and scale; return angles, points, visibility, jets, 3D shape."""
    pose, center = estimate_pose(shape), shape.mean(axis=0)
    angles, in_plane_rotation = _decompose_pose(pose)
    scale = _RADIUS_PX / np.sqrt(np.square(shape - center).sum(axis=1).mean())
    centred_shape = scale * _append_cheek_points(shape - center)
    points, linear_transform = (
        (centred_shape @ in_plane_rotation)[:, :2],
        scale * in_plane_rotation[:2, :2].T,
    )
    warp = np.column_stack([linear_transform, (SIDE_PX - 1) / 2 - linear_transform @ center[:2]])
    upright_image = cv2.warpAffine(
        gray.astype(np.float32), warp, (SIDE_PX, SIDE_PX), borderMode=cv2.BORDER_REPLICATE
    )
    jets = _BANK.jets(upright_image / (upright_image.std() + 1), points + (SIDE_PX - 1) / 2)
    return angles, points, _append_cheek_points(visible), jets, centred_shape @ pose.matrix()
