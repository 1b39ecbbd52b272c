"""ICT-FaceKit's morphable head, and a texture atlas with the 3D position of each texel."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import distance_transform_edt

from streamface.pose.angles import Pose
from tools.render.raster import rasterize
from tools.render.scene import compute_vertex_normals, render_depth_map
from tools.shared import DATA

FACE, SCALP, MOUTH, GUMS, TEETH, EYE = 0, 1, 2, 5, 6, 7
SKIN_VERTICES = 11248
# The kit is in centimetres, with y up and z forward. Its neutral head is pitched up by 9°
# relative to a frontal face.
LEVELLING = Pose(pitch=-9).matrix().astype(np.float32)
TO_HEAD_MM = np.array([10, -10, -10], np.float32)
_ATLAS_SIZE_PX = (768, 512)
# For each part, the left, top and size of its atlas tile. The irises are omitted: they are
# painted on the cornea.
_TILES = {
    FACE: (0, 0, 512),
    SCALP: (512, 0, 256),
    MOUTH: (640, 256, 64),
    3: (704, 256, 64),
    4: (704, 256, 64),
    GUMS: (640, 320, 64),
    TEETH: (704, 320, 64),
    EYE: (512, 256, 128),
    9: (512, 384, 128),
}


@dataclass(frozen=True)
class Kit:
    neutral: np.ndarray
    identity: np.ndarray
    expression: dict[str, np.ndarray]
    triangles: np.ndarray
    landmarks: np.ndarray
    """The vertex indices of the 68 landmarks."""


@dataclass(frozen=True)
class Atlas:
    """The mesh split at its UV seams. `position_mm` is on the neutral head."""

    source_vertex: np.ndarray
    triangles: np.ndarray
    texels: np.ndarray
    position_mm: np.ndarray
    part: np.ndarray
    ambient_visibility: np.ndarray
    """For each texel, the unoccluded fraction of its hemisphere, weighted by cosine."""


@cache
def load_kit() -> Kit:
    """Load the kit in millimetres: x right, y down, z away, before `LEVELLING`.

    The origin is the mean of the file's `landmarks68`, whose jaw points differ from `landmarks`.
    """
    kit = np.load(DATA / "ict_facekit/ict_facekit.npz")
    neutral, landmarks68 = kit["neutral"] * TO_HEAD_MM, kit["landmarks68"]
    blendshapes = dict(zip(kit["expression_names"], kit["expression"] * TO_HEAD_MM, strict=True))
    triangles = kit["triangles"][np.isin(kit["triangle_part"], list(_TILES))].astype(np.int32)
    identity = kit["identity"] * TO_HEAD_MM
    # The jaw points of `landmarks68` lie on the cheeks. The jaw lines follow the mandible.
    left, right = (
        line[neutral[line, 1].argsort()] for line in (kit["jawline_right"], kit["jawline_left"])
    )
    landmarks = np.r_[left, landmarks68[8], right[::-1], landmarks68[17:]]
    return Kit(neutral - neutral[landmarks68].mean(0), identity, blendshapes, triangles, landmarks)


@cache
def load_atlas() -> Atlas:
    kit, archive = load_kit(), np.load(DATA / "ict_facekit/ict_facekit.npz")
    is_in_atlas = np.isin(archive["triangle_part"], list(_TILES))
    corners = np.column_stack(
        [
            kit.triangles.ravel(),
            archive["triangle_uv"][is_in_atlas].ravel(),
            archive["triangle_part"][is_in_atlas].repeat(3),
        ]
    )
    _, first_indices, corner_vertex = np.unique(
        corners @ [2**40, 2**20, 1], return_index=True, return_inverse=True
    )
    source, uv_index, part = corners[first_indices].T
    tiles = np.array([_TILES.get(index, (0, 0, 0)) for index in range(11)])[part]
    texels = tiles[:, :2] + 1 + archive["uv"][uv_index] % 1 * (tiles[:, 2:] - 3)
    triangles = corner_vertex.reshape(-1, 3).astype(np.int32)

    atlas_vertices = np.column_stack([texels, np.zeros(len(texels))]).astype(np.float32)
    attributes = np.column_stack(
        [kit.neutral[source], part, _compute_ambient_visibility(kit)[source]]
    ).astype(np.float32)
    maps, _, triangle_index = rasterize(atlas_vertices, triangles, attributes, *_ATLAS_SIZE_PX)
    maps = maps[tuple(distance_transform_edt(triangle_index < 0, return_indices=True)[1])]
    parts = np.rint(maps[..., 3]).astype(int)
    parts[parts == 9] = EYE
    return Atlas(source, triangles, texels, maps[..., :3], parts, maps[..., 4])


def _compute_ambient_visibility(kit: Kit) -> np.ndarray:
    normals = compute_vertex_normals(kit.neutral, kit.triangles)
    offset_points = np.column_stack([kit.neutral + 1.5 * normals, np.ones(len(normals))])
    directions = np.random.default_rng(0).normal(size=(24, 3))
    visible_weight, total_weight = np.zeros(len(normals)), np.full(len(normals), 1e-6)
    for direction in np.vstack([directions, -directions]):
        direction = direction / np.linalg.norm(direction)
        depth, map_projection = render_depth_map(kit.neutral, kit.triangles, direction)
        x, y, z = map_projection @ offset_points.T
        row, column = np.clip(np.rint([y, x]).astype(int), 0, len(depth) - 1)
        cosines = np.maximum(normals @ direction, 0)
        visible_weight += cosines * (z < depth[row, column] + 1.5)
        total_weight += cosines
    return visible_weight / total_weight
