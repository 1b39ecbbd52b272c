"""Rotate a photographed head, and the image around it, as one depth map."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from streamface.imaging.landmarks import INNER
from tools.render.kit import LEVELLING, SKIN_VERTICES, load_kit
from tools.render.raster import rasterize
from tools.train.geometry import TILE_PX, compute_radius, subtract_centroid

_GRID_STEP_PX = 2
_GRID_SIZE = TILE_PX // _GRID_STEP_PX


def load_skin_mesh() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ICT-FaceKit's neutral skin in millimetres, its triangles, and its landmark vertices."""
    kit = load_kit()
    triangles = kit.triangles[(kit.triangles < SKIN_VERTICES).all(1)]
    return kit.neutral[:SKIN_VERTICES] @ LEVELLING.T, triangles, kit.landmarks


def sample_extra_rotation(rotation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A rotation that increases the yaw: the side that the photo hides cannot be revealed."""
    yaw, tilt, _ = Rotation.from_matrix(rotation).as_euler("YXZ", degrees=True)
    yaw_margin = max(98 - abs(yaw), 5)
    if rng.random() < 0.35:
        extra_yaw = rng.uniform(0, min(yaw_margin, 25))
        extra_tilt = rng.choice([-1, 1]) * rng.uniform(10, 45)
    else:
        extra_yaw, extra_tilt = min(yaw_margin, 60) * rng.uniform(0.2, 1), rng.normal(0, 13)
    extra_tilt = np.clip(tilt + extra_tilt, -62, 62) - tilt
    angles = [-yaw, extra_tilt, yaw + np.sign(yaw) * extra_yaw]
    return Rotation.from_euler("yxy", angles, degrees=True).as_matrix()


class ReliefWarper:
    """Takes the depth from ICT-FaceKit's head, deformed to pass through the landmarks."""

    def __init__(self) -> None:
        self._vertices, self._triangles, landmark_vertices = load_skin_mesh()
        self._landmarks = self._vertices[landmark_vertices]
        kernel = np.exp(-((self._vertices[:, None] - self._landmarks) ** 2).sum(2) / (2 * 35.0**2))
        self._interpolation = kernel @ np.linalg.inv(kernel[landmark_vertices] + 0.05 * np.eye(68))
        cells = np.mgrid[:_GRID_SIZE, :_GRID_SIZE][::-1].reshape(2, -1).T
        self._grid = cells * np.float32(_GRID_STEP_PX)
        corners = np.arange(_GRID_SIZE**2).reshape(_GRID_SIZE, -1)[:-1, :-1].reshape(-1, 1)
        quad = np.array([0, 1, _GRID_SIZE, 1, _GRID_SIZE + 1, _GRID_SIZE])
        self._grid_triangles = (corners + quad).reshape(-1, 3).astype(np.int32)

    def _compute_depth(
        self, points: np.ndarray, rotation: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The depth at each grid point, and the point's distance from the head in grid cells."""
        scale = compute_radius(points[INNER]) / compute_radius(self._landmarks[INNER])
        residuals = subtract_centroid(points) @ rotation / scale - self._landmarks
        vertices = self._vertices + self._interpolation @ residuals
        vertices = vertices @ rotation.T * scale + points.mean(0)
        vertices = (vertices / [_GRID_STEP_PX, _GRID_STEP_PX, 1]).astype(np.float32)
        _, depth, triangle_index = rasterize(
            vertices, self._triangles, vertices[:, :1].copy(), _GRID_SIZE, _GRID_SIZE
        )
        is_head = triangle_index >= 0
        distance, nearest_labels = cv2.distanceTransformWithLabels(
            (~is_head).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        depth = depth[is_head][nearest_labels - 1]
        # The eye and mouth openings are holes in the skin, which would show the back of the head.
        depth = np.minimum(depth, cv2.medianBlur(cv2.medianBlur(depth, 5), 5) + 2)
        weight = np.clip(distance / 4, 0, 1)
        fine_depth, smoothed_depth = cv2.GaussianBlur(depth, (0, 0), 0.6), cv2.blur(depth, (13, 13))
        return fine_depth + weight * (smoothed_depth - fine_depth), distance

    def warp_tile(
        self, tile: np.ndarray, points: np.ndarray, rotation: np.ndarray,
        extra_rotation: np.ndarray, margin_cells: float,
    ) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
        """The rotated tile and landmarks. It is transparent past `margin_cells` from the head."""
        depth, distance = self._compute_depth(points, rotation)
        pivot, centre = points.mean(0), np.array([TILE_PX / 2, TILE_PX / 2, 0])
        relief = (np.column_stack([self._grid, depth.ravel()]) - pivot) @ extra_rotation.T + centre
        opacity = np.clip(margin_cells - distance.ravel(), 0, 1)
        attributes = np.column_stack([self._grid, opacity]).astype(np.float32)
        maps = rasterize(
            relief.astype(np.float32), self._grid_triangles, attributes, TILE_PX, TILE_PX
        )[0]
        source = np.ascontiguousarray(maps[..., :2])
        gray, alpha = (cv2.remap(plane, source, None, cv2.INTER_LINEAR) for plane in tile)
        alpha = cv2.blur((alpha * maps[..., 2]).astype(np.uint8), (2, 2))
        return np.stack([gray, alpha]), (points - pivot) @ extra_rotation.T + centre
