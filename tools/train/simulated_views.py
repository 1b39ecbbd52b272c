"""Simulate several views of a person from one photo: expression, lighting, pose and camera."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from streamface.face_shape import load_face_shape
from streamface.frame import Face
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.landmarks import BROWS, JAW, POINT_COUNT
from streamface.pose.angles import Pose
from streamface.recognition.view import FaceView, extract_view
from tools.train.geometry import TILE_PX, compute_radius, fit_rotation, mirror_shape
from tools.train.relief import ReliefWarper

_GRID_STEP_PX = 4
_GRID = np.mgrid[:TILE_PX:_GRID_STEP_PX, :TILE_PX:_GRID_STEP_PX][::-1].transpose(1, 2, 0)
_PIXELS = np.indices((TILE_PX, TILE_PX), np.float32)[::-1].transpose(1, 2, 0)
_GAMMA = 2.2


class Tile(NamedTuple):
    gray: np.ndarray
    """(TILE_PX, TILE_PX), from 0 to 255."""
    points: np.ndarray
    """(68, 3)"""

    def get_rotation(self) -> np.ndarray:
        return fit_rotation(load_face_shape().mean_mm, self.points)

    def get_px_per_mm(self) -> float:
        return float(compute_radius(self.points)) / load_face_shape().radius_mm


@cache
def _load_warper() -> ReliefWarper:
    return ReliefWarper()


def _resize_to_tile(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image.astype(np.float32), (TILE_PX, TILE_PX), interpolation=cv2.INTER_CUBIC)


def _interpolate_on_grid(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate the (68, channels) `values` at `points` to the centres of `_GRID`'s cells."""
    nodes, centres = points[:, :2], _GRID.reshape(-1, 2) + (_GRID_STEP_PX - 1) / 2
    # A linear radial basis function, with a constant that exceeds every distance in the tile.
    weights = np.linalg.solve(2 * TILE_PX - cdist(nodes, nodes) + np.eye(POINT_COUNT), values)
    return ((2 * TILE_PX - cdist(centres, nodes)) @ weights).reshape(*_GRID.shape[:2], -1)


def _sample_offsets(tile: Tile, modes_mm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the landmark offsets, in pixels, for standard normal weights of `modes_mm`."""
    offsets_mm = np.tensordot(rng.standard_normal(len(modes_mm)), modes_mm, 1)
    return tile.get_px_per_mm() * offsets_mm @ tile.get_rotation().T


def _change_expression(tile: Tile, rng: np.random.Generator) -> tuple[Tile, np.ndarray]:
    """Return the warped tile, and its depth at each cell of `_GRID`."""
    offsets = 0.8 * _sample_offsets(tile, load_face_shape().expression_mm, rng)
    points = tile.points + offsets
    fields = _interpolate_on_grid(points, np.column_stack([offsets[:, :2], points[:, 2]]))
    source = _PIXELS - _resize_to_tile(fields[..., :2])
    gray = cv2.remap(tile.gray, source, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return Tile(gray, points), fields[..., 2]


def _change_lighting(gray: np.ndarray, depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply Lambertian shading from one light, ambient light, and a smooth random shadow."""
    slope_y, slope_x = np.gradient(depth, _GRID_STEP_PX)
    light_x, light_y = rng.normal([0, -0.3], [1.0, 0.7])
    cosines = (1 + light_x * slope_x + light_y * slope_y) / np.sqrt(
        (1 + slope_x**2 + slope_y**2) * (1 + light_x**2 + light_y**2)
    )
    radiance = _resize_to_tile(cosines).clip(0) + np.exp(rng.uniform(-2.5, 1.5))
    shadow = _resize_to_tile(rng.normal(0, 0.7 * rng.random() ** 2, (3, 3)))
    gain = radiance ** (1 / _GAMMA) * np.exp(shadow)
    return (gray * gain / np.percentile(gain[::8, ::8], 75)).clip(0, 255).astype(np.uint8)


def _change_pose(tile: Tile, rng: np.random.Generator) -> Tile:
    """The yaw never decreases by more than 5 degrees: the photo lacks the hidden side."""
    rotation = tile.get_rotation()
    extra_yaw_deg = np.sign(rotation[0, 2]) * (35 * rng.random() ** 2 - 5)
    extra_rotation = Pose(extra_yaw_deg, rng.normal(0, 9)).matrix()
    planes = np.stack([tile.gray, np.full_like(tile.gray, 255)])
    warped_planes, points = _load_warper().warp_tile(
        planes, tile.points, rotation, extra_rotation, np.inf
    )
    return Tile(warped_planes[0], points)


def _replace_background(tile: Tile, rng: np.random.Generator) -> np.ndarray:
    """Make the surround uniform, so that a shared hood or backdrop does not raise similarity."""
    outline = np.vstack([tile.points[:, :2], tile.points[BROWS, :2] - [0, 30]]).astype(np.int32)
    mask = cv2.fillConvexPoly(np.zeros_like(tile.gray), cv2.convexHull(outline), 1)
    mask = cv2.dilate(mask, np.ones((rng.integers(1, 20),) * 2))
    return np.where(mask, tile.gray, np.uint8(rng.choice([0, 20, 60, 200, 255])))


def _simulate_camera(gray: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a tone curve, exposure, downsampling, defocus, noise and JPEG compression."""
    exposed_image = (
        255 * (gray / np.float32(255)) ** rng.lognormal(0, 0.2) * np.exp(rng.uniform(-0.5, 0.2))
    )
    size_px = round(TILE_PX * rng.uniform(0.4, 1))
    downscaled_image = cv2.resize(exposed_image, (size_px, size_px), interpolation=cv2.INTER_AREA)
    downscaled_image = cv2.GaussianBlur(downscaled_image, (5, 5), rng.uniform(0.2, 1))
    downscaled_image += rng.uniform(0, 4) * rng.standard_normal(downscaled_image.shape)
    options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))]
    jpeg = cv2.imencode(".jpg", downscaled_image.clip(0, 255).astype(np.uint8), options)[1]
    decoded_image = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
    assert decoded_image is not None
    return cv2.resize(decoded_image, (TILE_PX, TILE_PX))


def extract_noisy_view(tile: Tile, rng: np.random.Generator) -> FaceView:
    """Return the tile's view with simulated landmark errors, which are largest on the jaw."""
    errors = 0.25 * _sample_offsets(tile, load_face_shape().identity_mm, rng)
    errors += rng.normal(0, 0.4, (POINT_COUNT, 3)) + rng.normal(0, 0.4, 3)
    errors[JAW] *= 2
    points = tile.points + errors
    visible = load_face_shape().facing(tile.get_rotation())
    face = Face((0, 0, 1, 1), landmarks=points[:, :2], depth=points[:, 2], visible=visible)
    return extract_view(face, ImageBuffer.from_array(tile.gray))


def simulate_view(tile: Tile, rng: np.random.Generator, scene_seed: int | None = None) -> FaceView:
    """Return a random view. Views with one `scene_seed` share lighting, backdrop and camera."""
    scene_rng = rng if scene_seed is None else np.random.default_rng(scene_seed)
    # Most of a photo's asymmetry comes from its lighting, so a mirror image is a second lighting.
    if scene_seed is None and rng.random() < 0.3:
        points = mirror_shape(tile.points) + np.array([TILE_PX - 1, 0, 0])
        tile = Tile(tile.gray[:, ::-1].copy(), points)
    tile, depth = _change_expression(tile, rng)
    tile = tile._replace(gray=_change_lighting(tile.gray, depth, scene_rng))
    if rng.random() < 0.45:
        tile = _change_pose(tile, rng)
    if scene_rng.random() < 0.3:
        tile = tile._replace(gray=_replace_background(tile, scene_rng))
    return extract_noisy_view(tile._replace(gray=_simulate_camera(tile.gray, scene_rng)), rng)
