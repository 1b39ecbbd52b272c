"""Relight an evenly lit portrait: it is the albedo of ICT-FaceKit's head, fitted to its landmarks.

Images are tight crops of DL-IN's feature size. Axes: x right, y down, z away from the camera.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.interpolate import RBFInterpolator

from streamface.illumination.normalizer import TIGHT_CROP
from streamface.illumination.patches import FEATURE_WIDTH_PX, apply_gaussian_blur, resize_image
from streamface.imaging.alignment import compute_alignment
from tools.render.kit import LEVELLING, load_kit
from tools.render.raster import rasterize
from tools.render.scene import GAMMA, compute_vertex_normals, render_depth_map

_SIZE_PX = FEATURE_WIDTH_PX, FEATURE_WIDTH_PX * 8 // 7
_MM_PER_PX = 1.4
_TO_CAMERA = np.array([0, 0, -1], np.float32)
_MAX_LIGHT_ANGLE_DEG = 130
_IDENTITY_STD = 0.7


class FaceSurface(NamedTuple):
    """A head's mesh in millimetres, and its per-pixel properties in the tight crop."""

    vertices: np.ndarray
    positions: np.ndarray
    normals: np.ndarray
    albedo: np.ndarray


def align_portrait(gray: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tight crop of `gray`, and the (68, 3) `points` in the crop's pixels."""
    scaled_rotation, translation = compute_alignment(points[:, :2])
    rows, columns = TIGHT_CROP
    zoom = FEATURE_WIDTH_PX / (columns.stop - columns.start)
    linear_part = zoom * scaled_rotation
    offset = zoom * (translation - complex(columns.start, rows.start) + 0.5 + 0.5j) - 0.5 - 0.5j
    transform = np.array(
        [
            [linear_part.real, -linear_part.imag, offset.real],
            [linear_part.imag, linear_part.real, offset.imag],
        ]
    )
    if abs(linear_part) < 0.8:
        gray = apply_gaussian_blur(gray, 0.35 / abs(linear_part))
    crop = cv2.warpAffine(gray, transform, _SIZE_PX, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    crop_points = points[:, :2] @ transform[:, :2].T + transform[:, 2]
    return crop, np.column_stack([crop_points, abs(linear_part) * points[:, 2]])


@cache
def _compute_interpolation_weights() -> np.ndarray:
    """Return the (vertices, 68) map from landmark displacements to vertex displacements."""
    kit = load_kit()
    interpolator = RBFInterpolator(kit.neutral[kit.landmarks], np.eye(68), None, 3, "linear", 1, 1)
    return interpolator(kit.neutral).astype(np.float32)


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def _sample_smooth_noise(cell_count: int, rng: np.random.Generator) -> np.ndarray:
    cells = rng.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(cells, _SIZE_PX, interpolation=cv2.INTER_CUBIC)


def fit_surface(crop: np.ndarray, points: np.ndarray, rng: np.random.Generator) -> FaceSurface:
    """Fit a random head to the output of `align_portrait`, and remove the portrait's shading."""
    kit, centre = load_kit(), points.mean(0).astype(np.float32)
    weights = _IDENTITY_STD * rng.standard_normal(len(kit.identity), np.float32)
    vertices = (kit.neutral + np.tensordot(weights, kit.identity, 1)) @ LEVELLING.T
    displacements = ((points - centre) * _MM_PER_PX - vertices[kit.landmarks]).astype(np.float32)
    vertices = (vertices + _compute_interpolation_weights() @ displacements).astype(np.float32)
    attributes = np.hstack([vertices, compute_vertex_normals(vertices, kit.triangles)], dtype="f4")
    maps, _, triangle_index = rasterize(
        vertices / _MM_PER_PX + centre, kit.triangles, attributes, *_SIZE_PX
    )
    maps[triangle_index < 0] = 0, 0, 200, *_TO_CAMERA
    normals = _normalize_vectors(apply_gaussian_blur(maps[..., 3:], 0.7) + 1e-3 * _TO_CAMERA)

    log_image = GAMMA * np.log(crop + np.float32(4))
    # The portrait's light direction is the slope of log intensity over the normal's x and y.
    slopes = apply_gaussian_blur(normals[..., :2], 1.5)
    is_skin = log_image > np.percentile(log_image, 25)
    design = np.column_stack([slopes[is_skin], np.ones(is_skin.sum())])
    log_albedo = log_image - slopes @ np.linalg.lstsq(design, log_image[is_skin])[0][:2]
    log_albedo = apply_gaussian_blur(log_albedo[:, ::-1] - log_albedo, 9) / 2 + log_albedo
    albedo = np.exp(log_albedo - np.median(log_albedo)) / (0.6 + 0.4 * abs(normals[..., 2]))

    # Fine dark lines are treated as wrinkles, and noise adds the relief that the mesh lacks.
    height = rng.uniform(0, 1) * (log_image - apply_gaussian_blur(log_image, 2))
    height += 0.3 * _sample_smooth_noise(10, rng) + 0.04 * _sample_smooth_noise(40, rng)
    normals[..., :2] -= np.dstack(np.gradient(height)[::-1])
    return FaceSurface(
        vertices, maps[..., :3], _normalize_vectors(normals), albedo.astype(np.float32)
    )


def _compute_visibility(surface: FaceSurface, direction: np.ndarray, blur_px: float) -> np.ndarray:
    """Return each pixel's unshadowed fraction for a light in `direction`."""
    depth_map, to_map = render_depth_map(surface.vertices, load_kit().triangles, direction)
    offset_positions = surface.positions + 1.5 * surface.normals
    x, y, z = cv2.split((offset_positions @ to_map[:, :3].T + to_map[:, 3]).astype(np.float32))
    occluder_depth = cv2.remap(depth_map, x, y, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    return apply_gaussian_blur(np.clip((occluder_depth - z) / 3 + 1.3, 0, 1), blur_px)


def _shade_surface(
    surface: FaceSurface, direction: np.ndarray, gloss: float | np.ndarray, shininess: float
) -> np.ndarray:
    """Return the diffuse and specular radiance for a unit light in `direction`, unshadowed."""
    cosines = np.maximum(surface.normals @ direction + 0.04, 0)
    halfway_cosines = np.maximum(surface.normals @ _normalize_vectors(direction + _TO_CAMERA), 0.3)
    fresnel = 1 + 4 * (1 - direction @ _TO_CAMERA) ** 2 / 2
    specular = gloss * fresnel * halfway_cosines**shininess * np.minimum(surface.albedo, 1)
    return surface.albedo * cosines + specular * np.minimum(4 * cosines, 1)


def render_standard_light(surface: FaceSurface) -> np.ndarray:
    """Return the training target: the face under a frontal light, in grey levels."""
    radiance = _shade_surface(surface, _TO_CAMERA, 0.1, 30) + 0.15 * surface.albedo
    gray = 140 * apply_gaussian_blur(radiance, 0.6) ** (1 / GAMMA)
    # Outliers, such as dark hair, are clipped so that they do not dominate the squared error.
    return gray.clip(gray.mean() - 2.7 * gray.std(), gray.mean() + 2.7 * gray.std())


def _sample_direction(max_angle_deg: float, rng: np.random.Generator) -> np.ndarray:
    """Return a unit vector within `max_angle_deg` of the camera, and not from far below."""
    while True:
        direction = _normalize_vectors(rng.standard_normal(3))
        if direction @ _TO_CAMERA > np.cos(np.radians(max_angle_deg)) and direction[1] < 0.7:
            return direction


def render_random_light(surface: FaceSurface, rng: np.random.Generator) -> np.ndarray:
    """Return an 8-bit photo under 1 or 2 random lights, with a random camera response."""
    gloss = rng.uniform(0, 0.7) * np.exp(0.25 * _sample_smooth_noise(30, rng))
    shininess = rng.uniform(10, 50)
    radiance = np.zeros_like(surface.albedo)
    for intensity in [1, 0.6 * rng.random() ** 2][: 1 + (rng.random() < 0.2)]:
        direction = _sample_direction(_MAX_LIGHT_ANGLE_DEG, rng)
        visibility = _compute_visibility(surface, direction, 0.5 + 2.5 * rng.random() ** 3)
        radiance += intensity * visibility * _shade_surface(surface, direction, gloss, shininess)
    if rng.random() < 0.12:  # The shadow of another object, such as hair or a hat.
        radiance *= np.clip(rng.uniform(1, 8) * (_sample_smooth_noise(3, rng) + 0.5), 0, 1)
    # Indirect light: reflections from the room, and from the lit parts of the face.
    fill_light = 0.55 + 0.45 * surface.normals @ _sample_direction(100, rng)
    indirect_light = np.exp(rng.uniform(np.log(0.006), np.log(0.2))) * fill_light
    indirect_light += rng.uniform(0, 0.06) * apply_gaussian_blur(radiance, 6)
    return _simulate_camera(radiance + surface.albedo * indirect_light, rng)


def _simulate_camera(radiance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply exposure, defocus, a tone curve, sensor noise, clipping and compression."""
    radiance = apply_gaussian_blur(radiance, 0.3 + 0.8 * rng.random() ** 4)
    exposed_image = radiance / (np.percentile(radiance, 95) + 0.1) * np.exp(rng.normal(-0.4, 0.6))
    gray = 255 * exposed_image ** (1 / rng.uniform(1, GAMMA)) + rng.uniform(-2, 4)
    is_compressed = rng.random() < 0.5
    scale = rng.uniform(0.45, 1.3) if is_compressed else 1
    gray = resize_image(gray, round(scale * FEATURE_WIDTH_PX))
    noise_std = np.exp(rng.uniform(np.log(0.3), np.log(3))) * np.sqrt(1 + abs(gray) / 100)
    gray = np.rint(gray + noise_std * rng.standard_normal(gray.shape)).clip(0, 255).astype(np.uint8)
    if is_compressed:
        jpeg = cv2.imencode(".jpg", gray, [cv2.IMWRITE_JPEG_QUALITY, rng.integers(55, 96)])[1]
        gray = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
    return resize_image(gray, FEATURE_WIDTH_PX)
