"""Read a skinned glTF avatar as one mesh in its rest pose."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from pygltflib import GLTF2
from scipy.spatial.transform import Rotation

_DTYPES = {5121: np.uint8, 5123: np.uint16, 5125: np.uint32, 5126: np.float32}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_METRES_TO_HEAD_AXES_MM = np.array([1000, -1000, -1000])


@dataclass(frozen=True)
class Primitive:
    """Positions are in millimetres: x right, y down, z away."""

    vertices: np.ndarray
    uv: np.ndarray
    triangles: np.ndarray
    blendshapes: dict[str, np.ndarray]


def read_avatar(path: Path) -> tuple[dict[str, Primitive], np.ndarray]:
    """Return the primitives by node name, and the BGR texture. Needs `gltfpack` on PATH."""
    with tempfile.TemporaryDirectory() as directory:
        decoded_path = Path(directory, "decoded.glb")
        command = ["gltfpack", "-noq", "-kn", "-i", str(path), "-o", str(decoded_path)]
        subprocess.run(command, check=True, capture_output=True)
        gltf = GLTF2().load(decoded_path)
    transforms = _compute_world_transforms(gltf)
    primitives = {
        node.name: _read_primitive(gltf, node.mesh, node.skin, transforms)
        for node in gltf.nodes
        if node.mesh is not None
    }
    texture = gltf.textures[gltf.materials[0].pbrMetallicRoughness.baseColorTexture.index]
    view = gltf.bufferViews[
        gltf.images[texture.extensions["EXT_texture_webp"]["source"]].bufferView
    ]
    image_bytes = np.frombuffer(gltf.binary_blob(), np.uint8, view.byteLength, view.byteOffset)
    return primitives, np.asarray(cv2.imdecode(image_bytes, cv2.IMREAD_COLOR))


def _read_accessor(gltf: GLTF2, index: int) -> np.ndarray:
    accessor = gltf.accessors[index]
    view, dtype = gltf.bufferViews[accessor.bufferView], np.dtype(_DTYPES[accessor.componentType])
    shape = (accessor.count, _COMPONENT_COUNTS[accessor.type])
    strides = (view.byteStride or shape[1] * dtype.itemsize, dtype.itemsize)
    offset = view.byteOffset + accessor.byteOffset
    return np.ndarray(shape, dtype, gltf.binary_blob(), offset, strides)


def _compute_world_transforms(gltf: GLTF2) -> np.ndarray:
    transforms = np.empty((len(gltf.nodes), 4, 4))
    pending_nodes = [(index, np.eye(4)) for index in gltf.scenes[0].nodes]
    while pending_nodes:
        index, parent = pending_nodes.pop()
        node, local_transform = gltf.nodes[index], np.eye(4)
        rotation = Rotation.from_quat(node.rotation or [0, 0, 0, 1]).as_matrix()
        local_transform[:3, :3], local_transform[:3, 3] = (
            rotation * (node.scale or 1),
            node.translation or 0,
        )
        transforms[index] = parent @ local_transform
        pending_nodes += [(child, transforms[index]) for child in node.children]
    return transforms


def _read_primitive(
    gltf: GLTF2, mesh_index: int, skin_index: int, transforms: np.ndarray
) -> Primitive:
    mesh, skin = gltf.meshes[mesh_index], gltf.skins[skin_index]
    primitive = mesh.primitives[0]
    names = ["POSITION", "TEXCOORD_0", "JOINTS_0", "WEIGHTS_0"]
    positions, uv, joints, weights = (
        _read_accessor(gltf, getattr(primitive.attributes, name)) for name in names
    )
    inverse_bind = _read_accessor(gltf, skin.inverseBindMatrices).reshape(-1, 4, 4).mT
    joint_matrices = (transforms[skin.joints] @ inverse_bind)[:, :3]
    weights = weights / weights.sum(1, keepdims=True)
    skinning = np.einsum("vj,vjab->vab", weights, joint_matrices[joints])
    skinning *= _METRES_TO_HEAD_AXES_MM[:, None]

    def transform_vectors(vectors: np.ndarray) -> np.ndarray:
        return np.einsum("vab,vb->va", skinning[..., :3], vectors).astype(np.float32)

    blendshapes = {
        name.removeprefix("h_expressions.").removesuffix("_h"): transform_vectors(
            _read_accessor(gltf, target["POSITION"])
        )
        for name, target in zip(mesh.extras.get("targetNames", []), primitive.targets, strict=True)
    }
    triangles = _read_accessor(gltf, primitive.indices).reshape(-1, 3).astype(np.int32)
    return Primitive(transform_vectors(positions) + skinning[..., 3], uv, triangles, blendshapes)
