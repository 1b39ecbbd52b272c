"""Head meshes: seeded ICT-FaceKit identities, and Lee Perry-Smith's scan."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tools.render.albedo import Appearance, compute_hairline_distance, paint_texture
from tools.render.kit import LEVELLING, SKIN_VERTICES, TO_HEAD_MM, load_atlas, load_kit
from tools.render.scene import GAMMA, Mesh, compute_vertex_normals
from tools.shared import DATA


def compute_hair_offsets(vertices: np.ndarray, appearance: Appearance) -> np.ndarray:
    """Return the displacement of each of the kit's vertices that gives the hair its volume."""
    kit = load_kit()
    thickness_mm = appearance.hair_thickness_mm * np.clip(
        compute_hairline_distance(kit.neutral, appearance) / 22, 0, 1
    )
    return compute_vertex_normals(vertices, kit.triangles) * thickness_mm[:, None]


class SyntheticHead:
    """An ICT-FaceKit head. `seed` determines its shape and its default `appearance`."""

    def __init__(self, seed: int, appearance: Appearance | None = None) -> None:
        kit = load_kit()
        self.appearance = appearance or Appearance.from_seed(seed)
        weights = np.random.default_rng([seed, 0]).standard_normal(len(kit.identity), np.float32)
        vertices = kit.neutral + np.tensordot(weights, kit.identity, 1)
        self._hair_offsets = compute_hair_offsets(vertices, self.appearance)
        self._vertices = vertices - vertices[kit.landmarks].mean(0)
        self.landmarks = self._vertices[kit.landmarks] @ LEVELLING.T

    @cached_property
    def _texture(self) -> np.ndarray:
        return paint_texture(self.appearance)

    def build_mesh(self, expression: Mapping[str, float] | None = None) -> Mesh:
        """`expression` maps blendshape names to weights. A name without `_L` or `_R` sets both."""
        kit, atlas = load_kit(), load_atlas()
        vertices = self._vertices.copy()
        for name, weight in (expression or {}).items():
            for key in [name] if name in kit.expression else [f"{name}_L", f"{name}_R"]:
                vertices += weight * kit.expression[key]
        surface, source = vertices + self._hair_offsets, atlas.source_vertex
        surface, landmarks = surface @ LEVELLING.T, vertices[kit.landmarks] @ LEVELLING.T
        normals = compute_vertex_normals(surface, kit.triangles)[source]
        return Mesh(
            surface[source], normals, atlas.triangles, atlas.texels, self._texture, landmarks
        )


@cache
def load_scanned_head() -> Mesh:
    """Load the scan, whose eyes are closed. `fit_kit` gives its axes, scale and landmarks."""
    directory = DATA / "lee_perry_smith"
    scan = np.load(directory / "mesh.npz")
    colour = (cv2.imread(str(directory / "Map-COL.jpg")) / np.float32(255)) ** GAMMA
    gloss = cv2.imread(str(directory / "Map-SPEC.jpg"), cv2.IMREAD_GRAYSCALE) / np.float32(255 * 6)
    texture = cv2.resize(np.dstack([colour, gloss]), (512, 512), interpolation=cv2.INTER_AREA)
    texels = (scan["uv"] * [1, -1] + [0, 1]) * 512 - 0.5
    vertices, normals = 4.8 * scan["vertices"] * TO_HEAD_MM, scan["normals"] * np.sign(TO_HEAD_MM)
    fit = fit_kit(vertices, normals, blink_weight=1)
    rotation = fit.linear / np.cbrt(np.linalg.det(fit.linear))
    aligned_arrays = vertices @ fit.linear.T + fit.translation, normals @ rotation.T, fit.landmarks
    vertices, normals, landmarks = (points @ LEVELLING.T for points in aligned_arrays)
    center = landmarks.mean(0)
    triangles = scan["triangles"].astype(np.int32)
    return Mesh(vertices - center, normals, triangles, texels, texture, landmarks - center)


class KitFit(NamedTuple):
    """`linear @ point + translation` maps the surface to the kit's frame, where `landmarks` are."""

    linear: np.ndarray
    translation: np.ndarray
    landmarks: np.ndarray


def fit_kit(
    vertices: np.ndarray,
    normals: np.ndarray,
    blink_weight: float,
    anchor_indices: np.ndarray | None = None,
    anchors: np.ndarray | None = None,
) -> KitFit:
    """Point-to-plane ICP over a similarity transform and the identity weights.

    `vertices` are in about millimetres, with the nose nearest. `anchors` are the known positions
    of the landmarks `anchor_indices`.
    """
    kit = load_kit()
    skin = kit.neutral[:SKIN_VERTICES]
    samples = np.flatnonzero((skin[:, 2] < 70) & (skin[:, 1] < 85))[::4]
    base = kit.neutral + blink_weight * (
        kit.expression["eyeBlink_L"] + kit.expression["eyeBlink_R"]
    )
    modes, tree = kit.identity[:40], KDTree(vertices)
    translation = skin[skin[:, 2].argmin()] - vertices[vertices[:, 2].argmin()]
    rotation, scale, weights = np.eye(3), 1.0, np.zeros(len(modes))
    if anchors is not None:
        # The anchors fix the scale, which ICP underestimates. The ears help to place the jaw.
        expected = base[kit.landmarks[anchor_indices]]
        scale = np.sqrt(expected.var(0).sum() / anchors.var(0).sum())
        translation = (expected - scale * anchors).mean(0)
        ears = (skin[:, 2] >= 70) & (skin[:, 2] < 115) & (np.abs(skin[:, 1]) < 45)
        samples = np.r_[samples, np.flatnonzero(ears)[::4]]
    for stiffness in np.geomspace(3000, 10, 20):
        points = base[samples] + np.tensordot(weights, modes[:, samples], 1)
        distance, nearest_indices = tree.query((points - translation) @ rotation / scale)
        indices, targets = samples, vertices[nearest_indices]
        directions = normals[nearest_indices] / (1 + (scale * distance[:, None] / 6) ** 2)
        if anchors is not None:
            indices = np.r_[indices, kit.landmarks[anchor_indices].repeat(3)]
            targets = np.vstack([targets, anchors.repeat(3, axis=0)])
            directions = np.vstack([directions, np.tile(3 * np.eye(3), (len(anchors), 1))])
        targets, directions = scale * targets @ rotation.T + translation, directions @ rotation.T
        jacobian = np.column_stack(
            [
                np.cross(targets, directions),
                directions,
                (targets * directions).sum(1),
                -np.einsum("mpd,pd->pm", modes[:, indices], directions),
            ]
        )
        prior = np.diag([0] * 6 + [0 if anchors is None else 1e12] + [stiffness] * len(modes))
        residuals = ((base[indices] - targets) * directions).sum(1)
        solution = np.linalg.solve(jacobian.T @ jacobian + prior, jacobian.T @ residuals)
        update, weights = Rotation.from_rotvec(solution[:3]).as_matrix(), solution[7:]
        rotation, scale = update @ rotation, scale * (1 + solution[6])
        translation = (1 + solution[6]) * update @ translation + solution[3:6]
    landmarks = base[kit.landmarks] + np.tensordot(weights, modes[:, kit.landmarks], 1)
    return KitFit(scale * rotation, translation, landmarks)
