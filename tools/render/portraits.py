"""Random grayscale head renders with exact landmarks, for training.

`python -m tools.render.avatars` writes the archive of heads that this module reads.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numba
import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from streamface.imaging.landmarks import LEFT_EYE, POINT_COUNT, RIGHT_EYE
from streamface.pose.angles import Pose
from tools.render import head_models as models
from tools.render.accessories import generate_glasses, generate_long_hair, triangulate_grid
from tools.render.raster import rasterize
from tools.render.scene import (
    GAMMA,
    NECK_MM,
    compute_body_weights,
    compute_vertex_normals,
    render_depth_map,
)

_AVATAR_FRACTION = 0.65
_SUPERSAMPLING = 2
_NEIGHBOUR_COUNT = 5
_NOISE_PX = 256
_TO_GRAY = np.rint(255 * np.linspace(0, 1, 4096) ** (1 / GAMMA)).astype(np.uint8)
# Blendshapes that act together, the probability that they do, and their maximum weight.
_EXPRESSION_PRIORS = [
    (("blink_left", "blink_right"), 0.25, 1.0),
    (("blink_left",), 0.02, 1.0),
    (("blink_right",), 0.02, 1.0),
    (("eyes_wide",), 0.15, 1.0),
    (("squint",), 0.3, 0.9),
    (("inner_brows_up",), 0.2, 1.0),
    (("inner_brows_up", "outer_brows_up"), 0.2, 1.0),
    (("brows_down",), 0.25, 1.0),
    (("jaw_open",), 0.35, 1.1),
    (("shout",), 0.07, 0.9),
    (("jaw_left",), 0.05, 0.6),
    (("jaw_right",), 0.05, 0.6),
    (("smile_left", "smile_right"), 0.2, 0.8),
    (("smile_left",), 0.05, 0.6),
    (("smile_right",), 0.05, 0.6),
    (("grin",), 0.3, 1.0),
    (("frown",), 0.1, 0.9),
    (("pucker",), 0.1, 0.8),
    (("upper_lip_up",), 0.15, 0.6),
    (("lower_lip_down",), 0.15, 0.6),
]


class Portrait(NamedTuple):
    gray: np.ndarray
    """uint8, not premultiplied by `alpha`."""
    alpha: np.ndarray
    """uint8."""
    points: np.ndarray
    """(68, 3) float32: x and y in pixels, and depth in pixels relative to the mean."""
    rotation: np.ndarray
    """3x3, from the head's axes to the camera's."""


class _Rig(NamedTuple):
    """A head model with the per-vertex data that every render of it needs."""

    model: models.HeadModel
    triangles: np.ndarray
    """Vertex indices."""
    corner_texels: np.ndarray
    control_weights: csr_array
    body_weights: np.ndarray
    eyeballs: list[np.ndarray]
    masks: np.ndarray
    """(4, vertices): hair, beard, clothes, and the darkness inside the mouth."""


class _Geometry(NamedTuple):
    vertices: np.ndarray
    triangles: np.ndarray
    corner_texels: np.ndarray
    tints: np.ndarray
    """(vertices, 2): the weight of a tint that replaces the texture, and weight times albedo."""


@cache
def _load_identity_modes(work_directory: Path) -> tuple[KDTree, np.ndarray]:
    archive = models.open_archive(work_directory)
    modes = archive["identity_modes"].astype(np.float32)
    return KDTree(archive["control_points"]), modes.reshape(len(modes), -1)


@cache
def _load_rig(work_directory: Path, name: str) -> _Rig:
    model = models.load_head_model(work_directory, name)
    vertices, landmarks = model.vertices[0], model.vertices[0, -POINT_COUNT:]
    distances, controls = _load_identity_modes(work_directory)[0].query(vertices, _NEIGHBOUR_COUNT)
    # Weights that vanish at the farthest neighbour make the interpolation continuous.
    weights = (distances[:, -1:] - distances + 1e-3).astype(np.float32)
    weights /= weights.sum(1, keepdims=True)
    row_starts = np.arange(len(vertices) + 1) * _NEIGHBOUR_COUNT
    shape = (len(vertices), _load_identity_modes(work_directory)[0].n)
    x, y, z = vertices.T
    beard_top = landmarks[33, 1] + np.interp(np.abs(x), [0, 16, 32, 55, 75], [2, 3, 12, 4, -26])
    lip_radii = np.ptp(landmarks[48:60, :2], axis=0) / 2 + [1, 2]
    lip_distance = np.linalg.norm(
        (vertices[:, :2] - landmarks[48:60, :2].mean(0)) / lip_radii, axis=1
    )
    beard = np.clip([(y - beard_top) / 6, (72 - z) / 12, (100 - y - 0.3 * z) / 12], 0, 1).prod(0)
    is_mouth = model.parts == models.TEETH
    masks = [
        model.parts == models.HAIR,
        beard * np.clip(4 * (lip_distance - 1), 0, 1) * ~is_mouth,
        np.clip((y + 0.3 * z - 155) / 8, 0, 1) * (name != models.ICT_MODEL_NAME),
        is_mouth * np.clip(0.3 + (z - z[is_mouth].min()) / 45, 0, 0.95),
    ]
    return _Rig(
        model,
        model.source_vertex[model.triangles],
        model.texels[model.triangles],
        csr_array((weights.ravel(), controls.ravel(), row_starts), shape),
        compute_body_weights(vertices),
        [np.flatnonzero(model.parts == p) for p in (models.LEFT_EYEBALL, models.RIGHT_EYEBALL)],
        np.array(masks, np.float32),
    )


@cache
def _load_texture(work_directory: Path, name: str, variant: int) -> np.ndarray:
    return _load_rig(work_directory, name).model.decode_texture(variant, cv2.IMREAD_GRAYSCALE)


@cache
def _generate_noise() -> np.ndarray:
    return np.exp(0.4 * np.random.default_rng(0).standard_normal((_NOISE_PX,) * 2, np.float32))


def _sample_pose(rng: np.random.Generator) -> Pose:
    pitch = rng.normal(0, 15) if rng.random() < 0.6 else rng.uniform(-65, 65)
    return Pose(rng.uniform(-100, 100), pitch, rng.normal(0, 10))


def _sample_expression(rig: _Rig, variant: int, rng: np.random.Generator) -> np.ndarray:
    """Return the vertices for a random expression and gaze."""
    gaze = Pose(np.clip(rng.normal(0, 14), -30, 30), np.clip(rng.normal(-2, 8), -22, 15))
    expression = dict.fromkeys(["blink_left", "blink_right"], max(-gaze.pitch / 50, 0))
    for names, probability, maximum in _EXPRESSION_PRIORS:
        if rng.random() < probability:
            weight = maximum * min(rng.uniform(0, 1.25), 1)
            expression |= {name: max(expression.get(name, 0), weight) for name in names}
    if "grin" in expression:
        expression.pop("smile_left", None)
        expression.pop("smile_right", None)
    if "shout" in expression:
        expression.pop("jaw_open", None)
    vertices = rig.model.apply_expression(expression, variant)
    for indices in rig.eyeballs:
        eyeball = vertices[indices]
        low, high = eyeball.min(0), eyeball.max(0)
        center = np.r_[(low[:2] + high[:2]) / 2, low[2] + (high[0] - low[0]) / 2]
        vertices[indices] = (eyeball - center) @ gaze.matrix().T + center
    return vertices


def _sample_shape(
    work_directory: Path, rig: _Rig, deviation: float, rng: np.random.Generator
) -> np.ndarray:
    """Return vertex offsets: identity modes with weights of the given standard `deviation`."""
    tree, modes = _load_identity_modes(work_directory)
    offsets = (deviation * rng.standard_normal(len(modes), np.float32) @ modes).reshape(tree.n, 3)
    return rig.control_weights @ offsets


def _apply_child_proportions(vertices: np.ndarray, strength: float) -> None:
    """Shorten and flatten the lower face, and enlarge the eyes, in place."""
    landmarks = vertices[-POINT_COUNT:].copy()
    for eye in (LEFT_EYE, RIGHT_EYE):
        offsets = vertices - landmarks[eye].mean(0)
        falloff = np.exp(np.einsum("vd,vd->v", offsets, offsets) / -(24**2))
        vertices += 0.18 * strength * falloff[:, None] * offsets
    below_eyes = np.clip(vertices[:, 1] - landmarks[36, 1] - 8, 0, 120)
    vertices[:, 1] -= 0.22 * strength * below_eyes
    vertices[:, 2] += 0.4 * strength * np.maximum(landmarks[33, 2] + 6 - vertices[:, 2], 0)
    vertices *= 1 - 0.08 * strength


def _sample_geometry(
    work_directory: Path, name: str, variant: int, pose: Pose, rng: np.random.Generator
) -> tuple[_Geometry, np.ndarray]:
    """Return a random person with accessories, and the landmarks, centred on their mean."""
    rig = _load_rig(work_directory, name)
    vertices = _sample_expression(rig, variant, rng)
    vertices += _sample_shape(
        work_directory, rig, 1.0 if name == models.ICT_MODEL_NAME else 0.7, rng
    )
    is_child = rng.random() < 0.18
    if is_child:
        _apply_child_proportions(vertices, rng.uniform(0.4, 1.1))
    vertices *= rng.normal(1, 0.025, 3).astype(np.float32)
    landmarks = vertices[-POINT_COUNT:].copy()

    torso_angles = np.clip(np.array(pose) * rng.uniform(0, 0.9, 3), [-50, -28, -25], [50, 28, 25])
    body_motion = (Pose(*torso_angles).matrix() - np.eye(3)).astype(np.float32)
    vertices += rig.body_weights * ((vertices - NECK_MM.astype(np.float32)) @ body_motion)

    hair_albedo = np.exp(rng.uniform(np.log(0.008), np.log(0.4)))
    has_beard = not is_child and rng.random() < 0.22
    weights = rng.uniform([0.5, 0.3, 0, 1], [0.9, 1, 1, 1])
    weights *= [rng.random() < 0.4, has_beard, rng.random() < 0.4, 1]
    albedos = [hair_albedo, hair_albedo * rng.uniform(0.3, 1), rng.random() ** 3, 0]
    tints = rig.masks.T @ np.column_stack([weights, weights * albedos]).astype(np.float32)

    surfaces = generate_glasses(landmarks, rng) if rng.random() < 0.22 else []
    if not has_beard and rng.random() < 0.3:
        crown_y = vertices[:, 1].min() - rng.uniform(2, 12)
        surfaces.append(generate_long_hair(landmarks, crown_y, hair_albedo, rng))
    mesh_parts, vertex_count = [(vertices, rig.triangles, rig.corner_texels, tints)], len(vertices)
    for grid, albedo in surfaces:
        points, triangles = grid.reshape(-1, 3), triangulate_grid(*grid.shape[:2])
        # Texels that change little down a column stretch the noise into strands.
        texels = np.indices(grid.shape[:2]).reshape(2, -1).T * [0.3, 4.0]
        tint = np.broadcast_to([1, albedo], (len(points), 2))
        mesh_parts.append((points, triangles + vertex_count, texels[triangles], tint))
        vertex_count += len(points)
    geometry = _Geometry(
        *(np.concatenate(arrays, dtype=arrays[0].dtype) for arrays in zip(*mesh_parts, strict=True))
    )
    geometry.vertices[:] -= landmarks.mean(0)
    return geometry, landmarks - landmarks.mean(0)


def _sample_lighting(rotation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return rows in the head's axes: key light, fill light, halfway vector, and strengths."""
    key = -Pose(rng.normal(0, 50), rng.normal(25, 28)).matrix()[:, 2] @ rotation
    fill = -Pose(rng.normal(0, 40), rng.normal(25, 25)).matrix()[:, 2] @ rotation
    half_vector = (key - rotation[2]) / np.linalg.norm(key - rotation[2])
    ambient = rng.uniform(0.1, 0.9)
    strengths = [(1.1 - ambient) * rng.uniform(0.8, 1.6), ambient, 0.2 * rng.random() ** 2]
    return np.array([key, fill, half_vector, strengths], np.float32)


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _shade_pixels(
    triangle_index: np.ndarray,
    projected_points: np.ndarray,
    triangles: np.ndarray,
    corner_texels: np.ndarray,
    attributes: np.ndarray,
    texture: np.ndarray,
    albedo_lut: np.ndarray,
    noise: np.ndarray,
    lighting: np.ndarray,
    shadow_map: np.ndarray,
) -> np.ndarray:
    """Return linear intensity and coverage, with the texture sampled bilinearly.

    `attributes` has 8 columns: normal, position in `shadow_map`, and the two tint values.
    """
    output = np.zeros((triangle_index.shape[0], triangle_index.shape[1], 2), np.float32)
    value = np.empty(8, np.float32)
    for y in range(output.shape[0]):
        for x in range(output.shape[1]):
            if triangle_index[y, x] < 0:
                continue
            index = np.uint32(triangle_index[y, x])
            a, b = np.uint32(triangles[index, 0]), np.uint32(triangles[index, 1])
            c = np.uint32(triangles[index, 2])
            px, py = x - projected_points[a, 0], y - projected_points[a, 1]
            bx, by = (
                projected_points[b, 0] - projected_points[a, 0],
                projected_points[b, 1] - projected_points[a, 1],
            )
            cx, cy = (
                projected_points[c, 0] - projected_points[a, 0],
                projected_points[c, 1] - projected_points[a, 1],
            )
            area = bx * cy - cx * by
            wb, wc = np.float32((px * cy - cx * py) / area), np.float32((bx * py - px * by) / area)
            wa = np.float32(1 - wb - wc)
            for k in range(8):
                value[k] = wa * attributes[a, k] + wb * attributes[b, k] + wc * attributes[c, k]
            u = wa * corner_texels[index, 0, 0] + wb * corner_texels[index, 1, 0]
            v = wa * corner_texels[index, 0, 1] + wb * corner_texels[index, 1, 1]
            u = min(max(u + wc * corner_texels[index, 2, 0], 0), texture.shape[1] - 1.001)
            v = min(max(v + wc * corner_texels[index, 2, 1], 0), texture.shape[0] - 1.001)
            column, row = np.uint32(u), np.uint32(v)
            u, v = u - column, v - row
            top = (1 - u) * texture[row, column] + u * texture[row, column + 1]
            bottom = (1 - u) * texture[row + 1, column] + u * texture[row + 1, column + 1]
            albedo = albedo_lut[np.uint32((1 - v) * top + v * bottom)] * max(1 - value[6], 0)
            albedo += value[7] * noise[row // 2 % _NOISE_PX, column // 2 % _NOISE_PX]

            # Back faces have a positive area, and are lit from their own side.
            scale = -np.sign(area) / np.sqrt(value[0] ** 2 + value[1] ** 2 + value[2] ** 2 + 1e-9)
            key = fill = half_vector = 0.0
            for axis in range(3):
                key += lighting[0, axis] * value[axis] * scale
                fill += lighting[1, axis] * value[axis] * scale
                half_vector += lighting[2, axis] * value[axis] * scale
            intensity = albedo * lighting[3, 1] * (0.6 + 0.4 * fill)
            if key > -0.1:
                lit_fraction, column, row = 1.0, int(value[3] + 0.5), int(value[4] + 0.5)
                if min(row, column) >= 1 and max(row, column) < len(shadow_map) - 1:
                    for j, i in ((-1, -1), (-1, 1), (0, 0), (1, -1), (1, 1)):
                        lit_fraction -= 0.2 * (shadow_map[row + j, column + i] < value[5] - 2)
                specular = lighting[3, 2] * max(half_vector, 0) ** 24 * (1 - 0.6 * value[6])
                intensity += lit_fraction * lighting[3, 0] * (albedo * (key + 0.1) / 1.1 + specular)
            output[y, x, 0], output[y, x, 1] = min(max(intensity, 0), 1), 1
    return output


def _resolve_samples(samples: np.ndarray, size_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Return gray and alpha. Gray extends 2 pixels past the outline, for later interpolation."""
    pixels = cv2.resize(samples, (size_px, size_px), interpolation=cv2.INTER_AREA)
    extended_pixels = pixels + np.float32(1e-3) * cv2.blur(pixels, (5, 5))
    intensity = (extended_pixels[..., 0] / (extended_pixels[..., 1] + 1e-9)).clip(0, 1)
    gray = _TO_GRAY[(intensity * (len(_TO_GRAY) - 1)).astype(np.int32)]
    return gray, np.rint(255 * pixels[..., 1]).astype(np.uint8)


def render_random_portrait(
    work_directory: Path | str, seed: int, size_px: int = 160, px_per_mm: float = 0.53
) -> Portrait:
    """Render the person, pose, camera distance and lighting that `seed` selects."""
    work_directory, rng = Path(work_directory), np.random.default_rng(seed)
    names = models.list_avatar_names(work_directory)
    is_avatar = rng.random() < _AVATAR_FRACTION
    name = names[rng.integers(len(names))] if is_avatar else models.ICT_MODEL_NAME
    rig = _load_rig(work_directory, name)
    variant = int(rng.integers(len(rig.model.vertices)))
    pose = _sample_pose(rng)
    rotation = pose.matrix().astype(np.float32)
    geometry, landmarks = _sample_geometry(work_directory, name, variant, pose, rng)
    distance_mm = 350 * (3000 / 350) ** rng.random()

    def project_points(points: np.ndarray, supersampling: int) -> np.ndarray:
        x, y, z = rotation @ points.T
        scale = supersampling * px_per_mm * distance_mm / np.maximum(distance_mm + z, 40)
        center = (supersampling * size_px - 1) / 2
        return np.column_stack([x * scale + center, y * scale + center, z])

    lighting = _sample_lighting(rotation, rng)
    normals = compute_vertex_normals(geometry.vertices, geometry.triangles).astype(np.float32)
    shadow_map, shadow_points = np.empty((0, 0), np.float32), np.zeros_like(normals)
    if rng.random() < 0.4:
        shadow_map, shadow_projection = render_depth_map(
            geometry.vertices, geometry.triangles, lighting[0], len(rig.triangles)
        )
        shadow_points = (geometry.vertices + 3 * normals) @ shadow_projection[
            :, :3
        ].T + shadow_projection[:, 3]
    projected_points, raster_size_px = (
        project_points(geometry.vertices, _SUPERSAMPLING),
        _SUPERSAMPLING * size_px,
    )
    no_attributes = np.empty((len(projected_points), 0), np.float32)
    raster = rasterize(
        projected_points,
        geometry.triangles,
        no_attributes,
        raster_size_px,
        raster_size_px,
        len(rig.triangles),
    )
    exponent, gain = GAMMA * np.exp(rng.normal(0, 0.2)), np.exp(rng.normal(0.1, 0.25))
    samples = _shade_pixels(
        raster[2],
        projected_points,
        geometry.triangles,
        geometry.corner_texels,
        np.hstack([normals, shadow_points, geometry.tints], dtype=np.float32),
        _load_texture(work_directory, name, variant),
        (gain * np.linspace(0, 1, 256) ** exponent).astype(np.float32),
        _generate_noise(),
        lighting,
        shadow_map,
    )
    points = project_points(landmarks, 1) * np.array([1, 1, px_per_mm], np.float32)
    return Portrait(*_resolve_samples(samples, size_px), points, rotation)
