"""Deformable textured heads, and the archive WORK/avatars.npz that stores them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from streamface.imaging.landmarks import POINT_COUNT
from tools.render.scene import GAMMA, Mesh, compute_vertex_normals

ARCHIVE_NAME = "avatars.npz"
ICT_MODEL_NAME = "ict"
SKIN, LEFT_EYEBALL, RIGHT_EYEBALL, TEETH, HAIR = range(5)
EXPRESSIONS = (
    "blink_left", "blink_right", "eyes_wide", "squint", "inner_brows_up", "outer_brows_up",
    "brows_down", "jaw_open", "shout", "jaw_left", "jaw_right", "smile_left", "smile_right",
    "grin", "frown", "pucker", "upper_lip_up", "lower_lip_down",
)  # fmt: skip
_FORMAT_VERSION = 1
# These fields are stored as int16, in steps of 1 / scale.
_FIXED_POINT_SCALES = {"vertices": 32, "texels": 8, "offsets": 8}


@dataclass(frozen=True)
class HeadModel:
    """One topology with one or more variants. Coordinates are those of `Mesh`."""

    vertices: np.ndarray
    """(variants, vertices, 3). The last 68 are the landmarks, which no triangle uses."""
    parts: np.ndarray
    source_vertex: np.ndarray
    """The vertex index of each row of `texels`."""
    texels: np.ndarray
    triangles: np.ndarray
    """Indices into `texels`."""
    offset_starts: np.ndarray
    offset_vertices: np.ndarray
    offsets: np.ndarray
    """Sparse blendshapes: expression i is rows offset_starts[i] to offset_starts[i + 1]."""
    jpeg_starts: np.ndarray
    jpeg_bytes: np.ndarray

    def apply_expression(self, expression: Mapping[str, float], variant: int = 0) -> np.ndarray:
        """Return the vertices for weights from 0 to 1, keyed by the names in `EXPRESSIONS`."""
        vertices = self.vertices[variant].copy()
        for name, weight in expression.items():
            index = EXPRESSIONS.index(name)
            rows = slice(*self.offset_starts[index : index + 2])
            vertices[self.offset_vertices[rows]] += weight * self.offsets[rows]
        return vertices

    def decode_texture(self, variant: int, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
        jpeg = self.jpeg_bytes[slice(*self.jpeg_starts[variant : variant + 2])]
        return np.asarray(cv2.imdecode(jpeg, flags))

    def build_mesh(self, expression: Mapping[str, float] | None = None, variant: int = 0) -> Mesh:
        vertices, source = self.apply_expression(expression or {}, variant), self.source_vertex
        normals = compute_vertex_normals(vertices, source[self.triangles])[source]
        albedo = (self.decode_texture(variant) / np.float32(255)) ** GAMMA
        texture = np.dstack([albedo, np.full_like(albedo[..., 0], 0.04)])
        landmarks = vertices[-POINT_COUNT:]
        return Mesh(vertices[source], normals, self.triangles, self.texels, texture, landmarks)


def save_head_models(
    work_directory: Path, models: Mapping[str, HeadModel], **arrays: np.ndarray
) -> None:
    for name, model in models.items():
        for key, values in vars(model).items():
            if key in _FIXED_POINT_SCALES:
                values = np.rint(values * _FIXED_POINT_SCALES[key]).astype(np.int16)
            elif key in {"source_vertex", "triangles", "offset_vertices"}:
                values = values.astype(np.uint16)
            arrays[f"{name}/{key}"] = np.ascontiguousarray(values.T)
    arrays |= {"version": np.array(_FORMAT_VERSION), "names": np.array(list(models))}
    np.savez_compressed(work_directory / ARCHIVE_NAME, allow_pickle=False, **arrays)


@cache
def open_archive(work_directory: Path) -> Mapping[str, np.ndarray]:
    """Read all arrays at once, so that forked processes share no file offset."""
    with np.load(work_directory / ARCHIVE_NAME) as archive:
        if archive["version"] != _FORMAT_VERSION:
            raise ValueError(f"{work_directory / ARCHIVE_NAME} is not in format {_FORMAT_VERSION}")
        return dict(archive)


def list_avatar_names(work_directory: Path) -> list[str]:
    return [
        name for name in open_archive(work_directory)["names"].tolist() if name != ICT_MODEL_NAME
    ]


def load_head_model(work_directory: Path, name: str) -> HeadModel:
    arrays = {}
    for field in fields(HeadModel):
        values = np.ascontiguousarray(open_archive(work_directory)[f"{name}/{field.name}"].T)
        if field.name in _FIXED_POINT_SCALES:
            values = values / np.float32(_FIXED_POINT_SCALES[field.name])
        arrays[field.name] = values.astype(np.int32) if values.dtype == np.uint16 else values
    return HeadModel(**arrays)
