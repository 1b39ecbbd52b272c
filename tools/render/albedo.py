"""Procedural skin, brow, lip, eye and hair textures, computed from each texel's 3D position."""

from dataclasses import dataclass

import cv2
import numpy as np

from streamface.imaging.landmarks import LEFT_EYE
from tools.render import kit as parts
from tools.render.kit import load_atlas, load_kit
from tools.render.scene import GAMMA

Colour = tuple[float, float, float]
_SKIN_COLOURS = np.array([[176, 196, 236], [140, 170, 218], [104, 138, 190], [66, 90, 136]])
_HAIR_COLOURS = np.array(
    [[24, 24, 28], [30, 40, 58], [44, 66, 100], [84, 128, 164], [128, 130, 134]]
)
_IRIS_COLOURS = np.array([[26, 36, 58], [36, 62, 100], [72, 100, 92], [134, 112, 84]])


@dataclass(frozen=True)
class Appearance:
    """Colours are 8-bit BGR."""

    skin: Colour
    hair: Colour
    iris: Colour
    lip_redness: float
    brow_width_mm: float
    brow_offset_mm: float
    hairline_mm: float
    hair_thickness_mm: float
    beard_opacity: float
    seed: int

    @classmethod
    def from_seed(cls, seed: int) -> Appearance:
        rng = np.random.default_rng([seed, 1])
        tone = rng.uniform(0, 3)
        skin = [np.interp(tone, range(4), channel) for channel in _SKIN_COLOURS.T]
        colour_count = 2 if tone > 1.7 else 5
        return cls(
            skin=tuple(skin * rng.uniform(0.97, 1.03, 3)),
            hair=tuple(_HAIR_COLOURS[rng.integers(colour_count)]),
            iris=tuple(_IRIS_COLOURS[rng.integers(min(colour_count, 4))]),
            lip_redness=rng.uniform(0.5, 1.2),
            brow_width_mm=rng.uniform(2.8, 5.2),
            brow_offset_mm=rng.uniform(-2.5, 0),
            hairline_mm=rng.uniform(88, 106),
            hair_thickness_mm=rng.uniform(4, 15),
            beard_opacity=rng.uniform(0.2, 0.9) * (rng.random() < 0.35),
            seed=seed,
        )


def _smooth_step(values: np.ndarray, softness: float) -> np.ndarray:
    """A tanh step from 0 to 1 at `values` = 0, with a transition width of `softness`."""
    return 0.5 + 0.5 * np.tanh(values / softness)


def _decode_gamma(colour: Colour) -> np.ndarray:
    return (np.array(colour, np.float32) / 255) ** GAMMA


def compute_hairline_distance(position_mm: np.ndarray, appearance: Appearance) -> np.ndarray:
    """Return the signed vertical distance to the hairline in millimetres, positive in the hair."""
    x, y, z = np.moveaxis(position_mm, -1, 0)
    forehead = appearance.hairline_mm
    knot_depths_mm = [0, 22, 42, 52, 60, 72, 95, 108, 125, 150]
    hairline = np.interp(
        z, knot_depths_mm, [forehead, forehead - 4, 66, 25, 22, 52, 54, 35, -20, -42]
    )
    return (-y - hairline + 1.5 * np.sin(x / 9 + appearance.seed)).astype(np.float32)


def paint_texture(appearance: Appearance) -> np.ndarray:
    """Return a `Mesh.texture` in the layout of the atlas."""
    atlas, kit = load_atlas(), load_kit()
    rng = np.random.default_rng([appearance.seed, 2])
    landmarks = kit.neutral[kit.landmarks]
    x, y, z = np.moveaxis(atlas.position_mm, -1, 0)
    abs_x = np.abs(x)
    front_mask = _smooth_step(30 - z, 6)

    def generate_noise(scale_x_px: float, scale_y_px: float) -> np.ndarray:
        coarse_noise = rng.standard_normal(
            (int(512 / scale_y_px), int(768 / scale_x_px)), np.float32
        )
        return cv2.resize(coarse_noise, x.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def compute_gaussian_mask(
        centre: np.ndarray, radius_x_mm: float, radius_y_mm: float
    ) -> np.ndarray:
        dx, dy = (abs_x - abs(centre[0])) / radius_x_mm, (y - centre[1]) / radius_y_mm
        return front_mask * np.exp(-(dx**2) - dy**2)

    def interpolate_contour(indices: list[int]) -> np.ndarray:
        return np.interp(abs_x, np.abs(landmarks[indices, 0]), landmarks[indices, 1]).astype(
            np.float32
        )

    def blend_colour(colour: np.ndarray, opacity: np.ndarray) -> None:
        albedo[...] += (colour - albedo) * np.clip(opacity, 0, 1)[..., None]

    skin, hair = _decode_gamma(appearance.skin), _decode_gamma(appearance.hair)
    eye = landmarks[LEFT_EYE].mean(0)
    skin_variation = (
        1
        + 0.035 * generate_noise(40, 40)
        + 0.025 * generate_noise(9, 9)
        + 0.03 * generate_noise(2, 2)
    )
    albedo = skin * skin_variation[..., None]
    cheek = eye + np.array([-10, 34, 0])
    blend_colour(
        skin * [0.72, 0.68, 0.98],
        0.5 * compute_gaussian_mask(cheek, 22, 18)
        + 0.5 * compute_gaussian_mask(landmarks[30], 15, 14),
    )
    blend_colour(
        skin * [0.55, 0.5, 0.58], rng.uniform(0.4, 0.9) * compute_gaussian_mask(eye, 19, 11)
    )
    blend_colour(skin * 0.45, 0.6 * _smooth_step(generate_noise(4, 4) - 2.9, 0.2))

    mouth_mask = front_mask * _smooth_step(abs(landmarks[48, 0]) + 1 - abs_x, 1)
    lip_mask = mouth_mask * _smooth_step(y - interpolate_contour([51, 50, 49, 48]), 0.9)
    lip_mask *= _smooth_step(interpolate_contour([57, 58, 59, 48]) - y, 1.2)
    beard_mask = _smooth_step(y - np.interp(abs_x, [0, 16, 32, 55, 75], [14, 14, 24, 14, -16]), 4)
    beard_mask *= (
        _smooth_step(72 - z, 8)
        * _smooth_step(84 - y - 0.35 * z, 6)
        * (1 - compute_gaussian_mask(landmarks[57], 24, 7))
    )
    blend_colour(
        hair,
        appearance.beard_opacity
        * beard_mask
        * (1 - lip_mask)
        * (0.9 + 0.25 * generate_noise(1.3, 2.5)),
    )
    blend_colour(
        skin * (0.8 - appearance.lip_redness * np.array([0.3, 0.4, 0.06])),
        lip_mask * (1 + 0.1 * generate_noise(2, 8)),
    )
    blend_colour(
        skin * [0.1, 0.08, 0.16],
        0.8 * mouth_mask * _smooth_step(0.9 - abs(y - interpolate_contour([62, 61, 60])), 0.5),
    )
    blend_colour(skin * 0.08, 1.1 * compute_gaussian_mask(landmarks[32] + [-3, 0, 0], 4.5, 2.2))

    taper = np.interp(abs_x, [7, 13, 38, 54, 62], [0, 1, 0.9, 0.5, 0]).astype(np.float32)
    brow_distance = np.abs(
        y - interpolate_contour([21, 20, 19, 18, 17]) + appearance.brow_offset_mm
    )
    brow_mask = _smooth_step(appearance.brow_width_mm * taper - brow_distance, 1.3) * np.minimum(
        3 * taper, 1
    )
    blend_colour(
        np.minimum(hair, 0.25 * skin),
        brow_mask * _smooth_step(40 - z, 4) * (0.92 + 0.15 * generate_noise(3, 1.2)),
    )
    eye_mask = (
        front_mask
        * _smooth_step(abs_x - abs(landmarks[39, 0]), 2)
        * _smooth_step(abs(landmarks[36, 0]) + 2 - abs_x, 1)
    )
    upper_lid, lower_lid = (
        interpolate_contour([39, 38, 37, 36]),
        interpolate_contour([39, 40, 41, 36]),
    )
    blend_colour(skin * 0.35, 0.5 * eye_mask * _smooth_step(0.7 - abs(y - upper_lid + 4.5), 0.7))
    blend_colour(skin * 0.25, 0.6 * eye_mask * _smooth_step(0.8 - abs(y - lower_lid), 0.6))
    blend_colour(skin * 0.03, eye_mask * _smooth_step(1.5 - abs(y - upper_lid), 0.5))

    strands = generate_noise(1.5, 24)
    scalp_mask = _smooth_step(
        compute_hairline_distance(atlas.position_mm, appearance) + 1.5 * strands, 2.5
    )
    blend_colour(hair * np.exp(0.3 * strands + 0.2 * generate_noise(8, 50))[..., None], scalp_mask)
    collar_mask = _smooth_step(y - 128 + 0.3 * z, 1)
    blend_colour(_decode_gamma(tuple(rng.uniform(40, 170) + rng.uniform(-30, 30, 3))), collar_mask)

    is_interior = atlas.part > parts.SCALP
    albedo[is_interior] = _decode_gamma((60, 60, 130))
    albedo *= (0.15 + 0.85 * atlas.ambient_visibility**1.5)[..., None]
    albedo[atlas.part == parts.TEETH] = _decode_gamma((160, 175, 185))
    is_eye = atlas.part == parts.EYE
    albedo[is_eye] = _paint_eyes(abs_x[is_eye], y[is_eye], z[is_eye], appearance)
    gloss = (
        (0.05 + 0.06 * lip_mask)
        * (1 - 0.7 * scalp_mask)
        * (1 - collar_mask)
        * atlas.ambient_visibility
        * skin_variation**4
    )
    return np.dstack([albedo, np.where(is_eye, 0.04, gloss)]).astype(np.float32)


def _paint_eyes(
    abs_x: np.ndarray, y: np.ndarray, z: np.ndarray, appearance: Appearance
) -> np.ndarray:
    is_apex = z < z.min() + 0.5
    dy = y - y[is_apex].mean()
    radius = np.hypot(abs_x - abs_x[is_apex].mean(), dy)[:, None]
    sclera = _decode_gamma((196, 200, 212)) * np.interp(radius, [6, 13], [1, 0.5])
    iris = _decode_gamma(appearance.iris) * np.interp(
        radius, [1.8, 2.4, 4.6, 5.8], [0.05, 1, 1.2, 0.35]
    )
    lid_shadow = np.interp(dy, [-4.5, 0], [0.45, 1])[:, None]
    return (iris + (sclera - iris) * _smooth_step(radius - 5.9, 0.3)) * lid_shadow
