"""Locate the 68 landmarks on an avatar, and align the avatar with the ICT-FaceKit head.

Eyelids and inner lips come from the geometry, brows and outer lips from MediaPipe's face mesh on a
frontal render, and the jaw and nose from the fitted kit.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from streamface.imaging.landmarks import BROWS, EYES, JAW, MOUTH, NOSE, POINT_COUNT
from tools.render.head_models import EXPRESSIONS, LEFT_EYEBALL, RIGHT_EYEBALL
from tools.render.heads import fit_kit
from tools.render.kit import LEVELLING
from tools.render.raster import rasterize
from tools.render.scene import compute_vertex_normals

_SIZE_PX, _PX_PER_MM = 768, 2.5
_BROW_TOP = [70, 63, 105, 66, 107, 336, 296, 334, 293, 300]
_BROW_BOTTOM = [46, 53, 52, 65, 55, 285, 295, 282, 283, 276]
_OUTER_LIPS = [61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 61]
_INNER_LIPS = [78, 81, 13, 311, 308]
# Positions along the mesh's brow and lip contours that match the spacing of the kit's landmarks.
_BROW_POSITIONS = [0, 1.25, 2.35, 3.35, 4, 5, 5.65, 6.65, 7.75, 9]
_LIP_POSITIONS = [0, 0.85, 2, 3, 4, 5.15, 6, 6.7, 7.7, 9, 10.3, 11.3]


@dataclass(frozen=True)
class DenseHead:
    """A head before decimation. The fields are those of `HeadModel`, with dense blendshapes."""

    vertices: np.ndarray
    parts: np.ndarray
    texels: np.ndarray
    triangles: np.ndarray
    blendshapes: np.ndarray
    """(expressions, vertices, 3)."""


def _rasterize_frontal(head: DenseHead, attributes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    projected_vertices = (head.vertices * _PX_PER_MM + _SIZE_PX / 2).astype(np.float32)
    values, _, triangle_index = rasterize(
        projected_vertices, head.triangles, attributes.astype(np.float32), _SIZE_PX, _SIZE_PX
    )
    return values, triangle_index


def render_frontal(head: DenseHead, texture: np.ndarray) -> np.ndarray:
    """Render the orthographic view that `attach_landmarks` needs the face mesh of."""
    normals = compute_vertex_normals(head.vertices, head.triangles)
    shading = 0.6 - 0.45 * normals[:, 2] - 0.2 * normals[:, 1]
    values, triangle_index = _rasterize_frontal(head, np.column_stack([head.texels, shading]))
    image = cv2.remap(texture, values[..., :2].copy(), None, cv2.INTER_LINEAR) * values[..., 2:]
    image[triangle_index < 0] = 140
    return cv2.GaussianBlur(image, (3, 3), 0).clip(0, 255).astype(np.uint8)


def _find_eyelid_pixels(eyeball_mask: np.ndarray) -> list[tuple[int, int]]:
    """Return six pixels just outside the visible eyeball, clockwise from its left corner."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(eyeball_mask.astype(np.uint8))
    rows, columns = np.nonzero(labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax())
    left, right = columns.min(), columns.max()
    inner_columns = [round(left + fraction * (right - left)) for fraction in (0.31, 0.69)]
    return [
        (left - 2, round(rows[columns == left].mean())),
        *[(x, rows[columns == x].min() - 2) for x in inner_columns],
        (right + 2, round(rows[columns == right].mean())),
        *[(x, rows[columns == x].max() + 2) for x in inner_columns[::-1]],
    ]


def _resample_contour(points: np.ndarray, positions: list[float]) -> np.ndarray:
    return np.column_stack([np.interp(positions, range(len(points)), axis) for axis in points.T])


def _find_lip_pixels(face_mesh: np.ndarray, jaw_motion: np.ndarray) -> np.ndarray:
    """The lips meet where the motion of the opening jaw jumps between two rows."""

    def find_seam(x: int, y: int) -> int:
        return y - 12 + int(np.diff(jaw_motion[y - 12 : y + 13, x]).argmax())

    outer_points, inner_points = (
        np.rint(_resample_contour(face_mesh[_OUTER_LIPS], _LIP_POSITIONS)),
        np.rint(face_mesh[_INNER_LIPS]).astype(int),
    )
    upper_points = np.array([(x, find_seam(x, y) - 1) for x, y in inner_points[1:4]])
    inner_points[[0, 4], 0] = outer_points[[0, 6], 0] + [7, -7]
    inner_points[[0, 4], 1] = outer_points[[0, 6], 1] = [
        find_seam(x, y) for x, y in inner_points[[0, 4]]
    ]
    return np.vstack(
        [
            outer_points,
            inner_points[0],
            upper_points,
            inner_points[4],
            upper_points[::-1] + np.array([0, 3]),
        ]
    )


def attach_landmarks(head: DenseHead, face_mesh: np.ndarray) -> DenseHead:
    """Return `head` in the frame of `Mesh`, with the landmarks as its last 68 vertices."""
    jaw_motion = head.blendshapes[EXPRESSIONS.index("jaw_open"), :, 1]
    values, triangle_index = _rasterize_frontal(head, np.column_stack([head.vertices, jaw_motion]))
    part_map = head.parts[head.triangles[triangle_index, 0]]
    eyelids = [_find_eyelid_pixels(part_map == part) for part in (LEFT_EYEBALL, RIGHT_EYEBALL)]
    brows = _resample_contour(
        0.6 * face_mesh[_BROW_TOP] + 0.4 * face_mesh[_BROW_BOTTOM], _BROW_POSITIONS
    )
    pixels = np.vstack([brows, *eyelids, _find_lip_pixels(face_mesh, values[..., 3])])
    x, y = np.rint(pixels).astype(int).T
    indices = np.arange(POINT_COUNT)
    detected_indices, fitted_indices = (
        np.r_[indices[BROWS], indices[EYES], indices[MOUTH]],
        np.r_[JAW, NOSE],
    )

    landmarks = np.zeros((POINT_COUNT, 3))
    motions = np.zeros((len(EXPRESSIONS), POINT_COUNT, 3))
    landmarks[detected_indices] = values[y, x, :3]
    corners = head.triangles[triangle_index[y, x]]
    for index, triangle in zip(detected_indices, corners, strict=True):
        projected_vertices = np.vstack([head.vertices[triangle, :2].T, np.ones(3)])
        barycentric = np.linalg.solve(projected_vertices, [*landmarks[index, :2], 1])
        motions[:, index] = barycentric @ head.blendshapes[:, triangle]

    # Surfaces inside the mouth and the eye sockets must not attract the fit.
    normals = compute_vertex_normals(head.vertices, head.triangles)
    is_exterior = np.abs(head.vertices[:, 0]) > 42
    is_exterior[head.triangles[np.unique(triangle_index)[1:]]] = True
    is_exterior |= head.vertices[:, 1] > landmarks[57, 1] + 22
    surface = np.flatnonzero(is_exterior & (head.parts == 0))
    anchors = np.r_[indices[EYES], 48, 51, 54, 57, 62]
    fit = fit_kit(head.vertices[surface], normals[surface], 0, anchors, landmarks[anchors])
    points = np.linalg.solve(fit.linear, (fit.landmarks[fitted_indices] - fit.translation).T).T
    nearest_indices = surface[KDTree(head.vertices[surface]).query(points)[1]]
    distances = ((points - head.vertices[nearest_indices]) * normals[nearest_indices]).sum(
        1, keepdims=True
    )
    landmarks[fitted_indices] = points - distances * normals[nearest_indices]
    motions[:, fitted_indices] = head.blendshapes[:, nearest_indices]

    linear_map = LEVELLING @ fit.linear
    return replace(
        head,
        vertices=(np.vstack([head.vertices, landmarks]) - landmarks.mean(0)) @ linear_map.T,
        blendshapes=np.hstack([head.blendshapes, motions]) @ linear_map.T,
    )
