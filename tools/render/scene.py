"""Render a textured head at a pose, in perspective, with ground-truth landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numba
import numpy as np

from streamface.imaging.landmarks import JAW, POINT_COUNT
from streamface.pose.angles import Pose, compute_focal_length_px, ray_rotation
from tools.render.raster import rasterize

# The maximum depth behind the nearest surface at which a landmark is visible. The jaw points lie
# just behind the silhouette of a frontal face.
_VISIBILITY_TOLERANCE_MM = np.full(POINT_COUNT, 9.0)
_VISIBILITY_TOLERANCE_MM[JAW] = 30.0
_SHADOW_MAP_PX, _SHADOW_PX_PER_MM = 320, 0.8
GAMMA = 2.2
PORTRAIT_MM = 230
NECK_MM = np.array([0, 55, 95])


@dataclass(frozen=True)
class Mesh:
    """Millimetres from the centre of the landmarks: x right, y down, z away."""

    vertices: np.ndarray
    normals: np.ndarray
    triangles: np.ndarray
    texels: np.ndarray
    """(vertices, 2): x and y in the texture."""
    texture: np.ndarray
    """(height, width, 4) float32: linear blue, green and red albedo, and gloss."""
    landmarks: np.ndarray

    @cached_property
    def attributes(self) -> np.ndarray:
        return np.hstack([self.texels, self.normals, self.vertices], dtype=np.float32)


@dataclass(frozen=True)
class Light:
    """A directional light plus ambient light. Positive angles: from image left, from above."""

    azimuth_deg: float = 20.0
    elevation_deg: float = 25.0
    strength: float = 0.8
    ambient: float = 0.45
    shadows: bool = False


@dataclass(frozen=True)
class Render:
    image: np.ndarray
    """BGR, 8 bits."""
    landmarks: np.ndarray
    """(68, 2) pixels."""
    depth: np.ndarray
    """(68,) pixels along the ray to the face, relative to their mean."""
    visible: np.ndarray
    coverage: np.ndarray
    """The head's alpha channel, from 0 to 1."""


@numba.njit(cache=True)
def compute_vertex_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return unit normals: the area-weighted means over the triangles at each vertex."""
    normals = np.zeros((len(vertices), 3))
    for index in range(len(triangles)):
        a, b, c = triangles[index, 0], triangles[index, 1], triangles[index, 2]
        for axis, i, j in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            cross = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j])
            cross -= (vertices[b, j] - vertices[a, j]) * (vertices[c, i] - vertices[a, i])
            for vertex in (a, b, c):
                normals[vertex, axis] += cross
    for vertex in range(len(normals)):
        length = np.sqrt(
            normals[vertex, 0] ** 2 + normals[vertex, 1] ** 2 + normals[vertex, 2] ** 2
        )
        for axis in range(3):
            normals[vertex, axis] /= max(length, 1e-12)
    return normals


def compute_body_weights(vertices: np.ndarray) -> np.ndarray:
    """Return (vertices, 1) skinning weights: 0 on the head, rising to 1 on the shoulders."""
    _, y, z = vertices.T
    ramp = np.clip((y + 0.55 * z - 115) / 75, 0, 1)[:, None]
    return ramp * ramp * (3 - 2 * ramp)


def render_portrait(
    mesh: Mesh, pose: Pose, size: int = 128, light: Light | None = None, supersample: int = 2
) -> Render:
    """Render a square image, `PORTRAIT_MM` wide at the face, from 1 m on a gray background."""
    fov_deg = 2 * np.degrees(np.arctan(PORTRAIT_MM / 2 / 1000))
    background = np.full((size, size, 3), 110, np.uint8)
    return render_head(mesh, pose, (0, 0, 1000), background, fov_deg, light, supersample)


def render_head(
    mesh: Mesh,
    pose: Pose,
    position_mm: Sequence[float] | np.ndarray,
    background: np.ndarray,
    fov_deg: float = 60.0,
    light: Light | None = None,
    supersample: int = 2,
) -> Render:
    """Render on a copy of `background`. `pose` is relative to the ray through `position_mm`."""
    height, width = background.shape[:2]
    focal_px = compute_focal_length_px(width, fov_deg)
    rotation = ray_rotation(position_mm) @ pose.matrix()

    def project_points(points: np.ndarray) -> np.ndarray:
        x, y, z = rotation @ points.T + np.reshape(position_mm, (3, 1))
        return np.column_stack(
            [focal_px * x / z + (width - 1) / 2, focal_px * y / z + (height - 1) / 2, z]
        )

    vertices, landmarks = project_points(mesh.vertices), project_points(mesh.landmarks)
    # Only the head's bounding box is rasterised.
    left, right = np.clip([vertices[:, 0].min(), vertices[:, 0].max() + 2], 0, width).astype(int)
    top, bottom = np.clip([vertices[:, 1].min(), vertices[:, 1].max() + 2], 0, height).astype(int)
    size = (max(right - left, 1), max(bottom - top, 1))
    left, top = min(left, width - 1), min(top, height - 1)
    scale = np.array([supersample, supersample, 1])
    offset = np.array([0.5 - left, 0.5 - top, 0]) * scale - [0.5, 0.5, 0]
    values, depth, _ = rasterize(
        (vertices * scale + offset).astype(np.float32),
        mesh.triangles,
        mesh.attributes,
        size[0] * supersample,
        size[1] * supersample,
    )
    colour = _apply_lighting(mesh, values, depth, rotation, pose, light or Light())
    colour = cv2.resize(colour, size, interpolation=cv2.INTER_AREA)

    roi = np.s_[top : top + size[1], left : left + size[0]]
    image, coverage = background.copy(), np.zeros((height, width), np.float32)
    coverage[roi] = colour[..., 3]
    foreground = cv2.pow(
        np.minimum(colour[..., :3] / np.maximum(colour[..., 3:], 1e-6), 1), 1 / GAMMA
    )
    image[roi] = np.rint(image[roi] + (255 * foreground - image[roi]) * colour[..., 3:])

    x, y = np.rint(landmarks * scale + offset)[:, :2].astype(int).T
    x, y = x.clip(0, depth.shape[1] - 1), y.clip(0, depth.shape[0] - 1)
    local_max_depth = cv2.dilate(depth, np.ones((3, 3)))[y, x]
    in_image = ((landmarks[:, :2] >= 0) & (landmarks[:, :2] <= [width - 1, height - 1])).all(axis=1)
    ray_depth = mesh.landmarks @ pose.matrix()[2] * focal_px / position_mm[2]
    return Render(
        image,
        landmarks[:, :2].astype(np.float32),
        (ray_depth - ray_depth.mean()).astype(np.float32),
        in_image & (landmarks[:, 2] < local_max_depth + _VISIBILITY_TOLERANCE_MM),
        coverage,
    )


def render_depth_map(
    vertices: np.ndarray, triangles: np.ndarray, direction: np.ndarray, single_sided_count: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthographic depth map viewed from `direction`, and its 3x4 projection matrix."""
    x_axis = np.cross(direction, np.eye(3)[np.abs(direction).argmin()])
    x_axis *= _SHADOW_PX_PER_MM / np.linalg.norm(x_axis)
    axes = np.array([x_axis, np.cross(x_axis, direction), -direction])
    offset = np.array([_SHADOW_MAP_PX / 2, _SHADOW_MAP_PX / 2, 0]) - axes @ [0, 0, 70]
    projected_vertices = (vertices @ axes.T + offset).astype(np.float32)
    no_attributes = np.empty((len(projected_vertices), 0), np.float32)
    depth = rasterize(
        projected_vertices,
        triangles,
        no_attributes,
        _SHADOW_MAP_PX,
        _SHADOW_MAP_PX,
        single_sided_count,
    )[1]
    return depth, np.column_stack([axes, offset])


def _apply_lighting(
    mesh: Mesh,
    values: np.ndarray,
    depth: np.ndarray,
    rotation: np.ndarray,
    pose: Pose,
    light: Light,
) -> np.ndarray:
    """Return linear colour and coverage. Shading is computed in the head's axes."""
    light_direction = -Pose(light.azimuth_deg, light.elevation_deg).matrix()[:, 2] @ rotation
    camera_direction = -pose.matrix()[2]
    half_vector = (light_direction + camera_direction) / max(
        np.linalg.norm(light_direction + camera_direction), 1e-6
    )
    shadows = (np.empty((0, 0), np.float32), np.zeros((3, 4)))
    if light.shadows:
        shadows = render_depth_map(mesh.vertices, mesh.triangles, light_direction)
    colour = cv2.remap(mesh.texture, values[..., :2].copy(), None, cv2.INTER_LINEAR)
    directions = np.array([light_direction, half_vector, camera_direction])
    _shade_pixels(colour, values, depth, directions, light.strength, light.ambient, *shadows)
    return colour


@numba.njit(cache=True, fastmath=True)
def _shade_pixels(
    colour: np.ndarray,
    values: np.ndarray,
    depth: np.ndarray,
    directions: np.ndarray,
    strength: float,
    ambient: float,
    shadow_depth: np.ndarray,
    shadow_projection: np.ndarray,
) -> None:
    cosines, shadow_point = np.empty(3), np.empty(3)
    for y in range(depth.shape[0]):
        for x in range(depth.shape[1]):
            pixel, attributes = colour[y, x], values[y, x]
            if depth[y, x] > 1e8:
                for channel in range(4):
                    pixel[channel] = 0
                continue
            length = np.sqrt(attributes[2] ** 2 + attributes[3] ** 2 + attributes[4] ** 2) + 1e-9
            for k in range(3):
                cosines[k], shadow_point[k] = 0, shadow_projection[k, 3]
                for axis in range(3):
                    cosines[k] += directions[k, axis] * attributes[2 + axis] / length
                    # A 3 mm offset along the normal prevents self-shadowing artefacts.
                    shadow_point[k] += shadow_projection[k, axis] * (
                        attributes[5 + axis] + 3 * attributes[2 + axis]
                    )
            direct_intensity = strength
            column, row = int(shadow_point[0] + 0.5), int(shadow_point[1] + 0.5)
            if min(row, column) >= 1 and max(row, column) < len(shadow_depth) - 1:
                for j in range(row - 1, row + 2):
                    for i in range(column - 1, column + 2):
                        direct_intensity -= (
                            strength / 9 * (shadow_depth[j, i] < shadow_point[2] - 1.5)
                        )
            # Wrap lighting, by 0.1, approximates subsurface scattering.
            diffuse = direct_intensity * max(cosines[0] + 0.1, 0) / 1.1 + ambient * (
                0.6 + 0.4 * cosines[2]
            )
            specular = direct_intensity * pixel[3] * max(cosines[1], 0) ** 24 * (cosines[0] > 0)
            for channel in range(3):
                pixel[channel] = pixel[channel] * diffuse + specular
            pixel[3] = 1
