"""Convert the VALID avatars and painted ICT heads: python -m tools.render.avatars DATA WORK.

Reads DATA/valid/avatars and writes WORK/avatars.npz. Needs npm's `gltfpack` on PATH.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from streamface.imaging.landmarks import POINT_COUNT
from tools.render import head_models as models
from tools.render.albedo import Appearance, compute_hairline_distance, paint_texture
from tools.render.avatar_landmarks import DenseHead, attach_landmarks, render_frontal
from tools.render.gltf import read_avatar
from tools.render.head_models import EXPRESSIONS, HeadModel, save_head_models
from tools.render.heads import compute_hair_offsets
from tools.render.kit import EYE, LEVELLING, SKIN_VERTICES, load_atlas, load_kit
from tools.render.scene import GAMMA
from tools.shared import SHARED

_OUTFITS = ["Casual", "Busi", "Medi", "Casual", "Util"]
_TEXTURE_PX = 768
_ICT_VARIANT_COUNT = 40
_IDENTITY_MODE_COUNT = 50
_TEACHER_SCRIPT = Path(__file__).parents[1] / "train/mediapipe_teacher.py"
# For each of EXPRESSIONS, the blendshapes that it sums: the avatars', then the kit's.
_BLENDSHAPES = {
    "blink_left": ("ReyeClose", "eyeBlink_R"),
    "blink_right": ("LeyeClose", "eyeBlink_L"),
    "eyes_wide": ("ReyeOpen LeyeOpen", "eyeWide_L eyeWide_R"),
    "squint": ("Rsquint Lsquint", "eyeSquint_L eyeSquint_R"),
    "inner_brows_up": ("RbrowUp LbrowUp", "browInnerUp_L browInnerUp_R"),
    "outer_brows_up": ("RRbrowUp LLbrowUp", "browOuterUp_L browOuterUp_R"),
    "brows_down": ("RbrowDown LbrowDown", "browDown_L browDown_R"),
    "jaw_open": ("MouthOpen t_MouthOpen", "jawOpen"),
    "shout": ("Shout t_Shout", "jawOpen mouthStretch_L mouthStretch_R"),
    "jaw_left": ("Rjaw t_Rjaw", "jawRight"),
    "jaw_right": ("Ljaw t_Ljaw", "jawLeft"),
    "smile_left": ("RsmileClose", "mouthSmile_R"),
    "smile_right": ("LsmileClose", "mouthSmile_L"),
    "grin": ("RsmileOpen LsmileOpen", "mouthSmile_L mouthSmile_R"),
    "frown": ("RmouthSad LmouthSad", "mouthFrown_L mouthFrown_R"),
    "pucker": ("Kiss", "mouthPucker"),
    "upper_lip_up": ("RlipUp LlipUp", "mouthUpperUp_L mouthUpperUp_R"),
    "lower_lip_down": ("RlipDown LlipDown", "mouthLowerDown_L mouthLowerDown_R"),
}
_NODE_PARTS = {
    "H_DDS_HighRes": models.SKIN,
    "h_R_eye": models.LEFT_EYEBALL,
    "h_L_eye": models.RIGHT_EYEBALL,
    "h_TeethDown": models.TEETH,
    "h_TeethUp": models.TEETH,
}


def _read_bust(path: Path) -> tuple[DenseHead, np.ndarray]:
    """Return the head and shoulders, with the origin between the eyes, and the texture."""
    nodes, texture = read_avatar(path)
    primitives = [nodes[name] for name in _NODE_PARTS]
    counts = [len(primitive.vertices) for primitive in primitives]
    starts = np.cumsum([0, *counts[:-1]])
    parts = np.repeat(list(_NODE_PARTS.values()), counts)
    vertices = np.vstack([primitive.vertices for primitive in primitives])
    vertices -= vertices[np.isin(parts, [models.LEFT_EYEBALL, models.RIGHT_EYEBALL])].mean(0)
    triangles = np.vstack([p.triangles + s for p, s in zip(primitives, starts, strict=True)])
    in_bust = (vertices[:, 1] < 380) & (np.abs(vertices[:, 0]) < 330)
    # The rest pose is a T-pose: lower the arms.
    vertices[:, 1] += np.clip(np.abs(vertices[:, 0]) - 120, 0, 210) ** 2 / 200
    blendshapes = np.zeros((len(EXPRESSIONS), *vertices.shape), np.float32)
    for offsets, expression in zip(blendshapes, EXPRESSIONS, strict=True):
        for primitive, start, count in zip(primitives, starts, counts, strict=True):
            for name in _BLENDSHAPES[expression][0].split():
                offsets[start : start + count] += primitive.blendshapes.get(name, 0)
    texels = np.vstack([primitive.uv for primitive in primitives]) * _TEXTURE_PX - 0.5
    triangles = triangles[in_bust[triangles].all(1)].astype(np.int32)
    texture = cv2.resize(texture, (_TEXTURE_PX, _TEXTURE_PX), interpolation=cv2.INTER_AREA)
    return DenseHead(vertices, parts, texels, triangles, blendshapes), texture


def _label_hair(head: DenseHead, texture: np.ndarray) -> None:
    """Hair is the part of the scalp whose colour differs from the cheek's."""
    vertices = head.vertices[:-POINT_COUNT]
    x, y = np.rint(head.texels).astype(int).clip(0, _TEXTURE_PX - 1).T
    colours = np.log(cv2.blur(texture, (5, 5))[y, x] + 10.0)
    is_cheek = np.linalg.norm(np.abs(vertices) - [45, 5, 15], axis=1) < 20
    is_different_colour = (
        np.linalg.norm(colours - np.median(colours[is_cheek], axis=0), axis=1) > 0.7
    )
    on_scalp = (vertices[:, 1] < -75) | ((vertices[:, 2] > 95) & (vertices[:, 1] < 40))
    head.parts[is_different_colour & on_scalp & (head.parts == models.SKIN)] = models.HAIR


def _decimate_head(
    head: DenseHead, variants: np.ndarray, textures: Sequence[np.ndarray]
) -> HeadModel:
    """Cluster vertices on a grid: coarsely in the mouth and on the body, finely on the face."""
    vertices = head.vertices[:-POINT_COUNT]
    is_body = (vertices[:, 1] > 170) | (np.abs(vertices[:, 0]) > 120)
    is_mouth = head.parts == models.TEETH
    is_incisor = is_mouth & (vertices[:, 2] < vertices[is_mouth, 2].min() + 18)
    cell_mm = np.select([is_incisor, is_mouth, is_body], [2, 6, 14], 1.2)
    # Vertices that move apart, such as those of the two lips, stay in separate clusters.
    motions = head.blendshapes[:, :-POINT_COUNT, 1]
    blink_and_jaw = [motions[0] + motions[1], motions[EXPRESSIONS.index("jaw_open")] / 3]
    material = np.where(head.parts == models.HAIR, models.SKIN, head.parts)
    keys = np.rint(
        np.column_stack(
            [vertices / cell_mm[:, None], material + 8 * np.rint(cell_mm), *blink_and_jaw]
        )
    )
    cluster = np.unique((keys + 256).astype(int) @ 512 ** np.arange(6), return_inverse=True)[1]
    a, b, c = cluster[head.triangles].T
    triangles = head.triangles[(a != b) & (b != c) & (a != c)]
    texel_keys = cluster * 2**24 + np.rint(head.texels / 3).astype(int) @ [2**12, 1]
    _, first_indices, corner_texel = np.unique(
        texel_keys[triangles.ravel()], return_index=True, return_inverse=True
    )
    # Numbering in order of first use compresses better than numbering by key.
    texel_source, corner_texel = (
        triangles.ravel()[np.sort(first_indices)],
        first_indices.argsort().argsort()[corner_texel],
    )
    _, first_indices, source = np.unique(
        cluster[texel_source], return_index=True, return_inverse=True
    )
    kept_indices = np.r_[texel_source[np.sort(first_indices)], -POINT_COUNT:0]
    offsets = head.blendshapes[:, kept_indices]
    expression_index, offset_vertices = np.nonzero(np.abs(offsets).max(2) > 0.25)
    jpegs = [cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1] for image in textures]
    return HeadModel(
        vertices=variants[:, kept_indices],
        parts=np.r_[head.parts, [models.SKIN] * POINT_COUNT][kept_indices].astype(np.uint8),
        source_vertex=first_indices.argsort().argsort()[source],
        texels=head.texels[texel_source],
        triangles=corner_texel.reshape(-1, 3),
        offset_starts=np.searchsorted(expression_index, np.arange(len(EXPRESSIONS) + 1)),
        offset_vertices=offset_vertices,
        offsets=offsets[expression_index, offset_vertices],
        jpeg_starts=np.cumsum([0, *map(len, jpegs)]),
        jpeg_bytes=np.concatenate(jpegs).ravel(),
    )


def convert_avatars(paths: Sequence[Path], mediapipe_python: Path) -> dict[str, HeadModel]:
    busts = [_read_bust(path) for path in paths]
    with tempfile.TemporaryDirectory() as directory:
        image_paths = [f"{directory}/{path.stem}.png" for path in paths]
        for image_path, bust in zip(image_paths, busts, strict=True):
            cv2.imwrite(image_path, render_frontal(*bust))
        image_list_path, meshes_path = Path(directory, "images.txt"), Path(directory, "meshes.npy")
        image_list_path.write_text("\n".join(image_paths))
        teacher_path = SHARED / "teachers/face_landmarker.task"
        subprocess.run(
            [mediapipe_python, _TEACHER_SCRIPT, teacher_path, image_list_path, meshes_path],
            check=True,
        )
        face_meshes = np.load(meshes_path)[..., :2]
    head_models = {}
    for path, (bust, texture), face_mesh in zip(paths, busts, face_meshes, strict=True):
        if np.isnan(face_mesh).any():
            raise ValueError(f"MediaPipe detected no face on {path}")
        head = attach_landmarks(bust, face_mesh)
        _label_hair(head, texture)
        head_models[path.stem] = _decimate_head(head, head.vertices[None], [texture])
    return head_models


def convert_kit(variant_count: int) -> HeadModel:
    """Return the mean ICT head, with one painted texture and hair volume per variant."""
    kit, atlas = load_kit(), load_atlas()
    source = atlas.source_vertex
    indices = np.r_[source, kit.landmarks]
    x, y = np.rint(atlas.texels).astype(int).T
    eyeball = np.where(kit.neutral[source, 0] < 0, models.LEFT_EYEBALL, models.RIGHT_EYEBALL)
    is_interior = (source >= SKIN_VERTICES) & (kit.neutral[source, 1] > -10)
    parts = np.select([atlas.part[y, x] == EYE, is_interior], [eyeball, models.TEETH], models.SKIN)
    parts[compute_hairline_distance(kit.neutral[source], Appearance.from_seed(0)) > 10] = (
        models.HAIR
    )
    blendshapes = np.array(
        [sum(kit.expression[key] for key in _BLENDSHAPES[name][1].split()) for name in EXPRESSIONS]
    )
    # The kit's jaw opens much wider than the avatars'.
    blendshapes[[EXPRESSIONS.index("jaw_open"), EXPRESSIONS.index("shout")]] *= 0.6
    neutral_vertices = (kit.neutral - kit.neutral[kit.landmarks].mean(0))[indices] @ LEVELLING.T
    # The kit ends just below the collar: extend it into a torso.
    neutral_vertices[:, 1] += 2 * np.maximum(neutral_vertices[:, 1] - 150, 0)
    variants, textures = [], []
    for seed in range(1000, 1000 + variant_count):
        appearance = Appearance.from_seed(seed)
        hair = compute_hair_offsets(kit.neutral, appearance)[indices] @ LEVELLING.T
        hair[-POINT_COUNT:] = 0
        variants.append(neutral_vertices + hair)
        textures.append(
            (255 * paint_texture(appearance)[..., :3].clip(0, 1) ** (1 / GAMMA)).astype(np.uint8)
        )
    offsets = blendshapes[:, indices] @ LEVELLING.T
    head = DenseHead(neutral_vertices, parts, atlas.texels, atlas.triangles, offsets)
    return _decimate_head(head, np.array(variants), textures)


def write_archive(work_directory: Path, head_models: dict[str, HeadModel]) -> None:
    """Write the models, and the kit's identity modes at control points that suit any of them."""
    kit = load_kit()
    centred_vertices = kit.neutral - kit.neutral[kit.landmarks].mean(0)
    controls = np.unique(np.rint(centred_vertices[:SKIN_VERTICES] / 9), axis=0, return_index=True)[
        1
    ]
    modes = kit.identity[:_IDENTITY_MODE_COUNT, controls] @ LEVELLING.T
    points = (centred_vertices[controls] @ LEVELLING.T).astype(np.float32)
    save_head_models(
        work_directory, head_models, control_points=points, identity_modes=modes.astype("f2")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument(
        "--mediapipe-python", type=Path, default="python", help="an interpreter with MediaPipe"
    )
    arguments = parser.parse_args()
    people = sorted(arguments.data.glob("valid/avatars/*/*_Casual.glb"))
    if not people:
        parser.error(f"{arguments.data} has no valid/avatars/*/*_Casual.glb")
    paths = [
        path.with_name(path.name.replace("Casual", _OUTFITS[index % len(_OUTFITS)]))
        for index, path in enumerate(people)
    ]
    head_models = convert_avatars(paths, arguments.mediapipe_python)
    head_models[models.ICT_MODEL_NAME] = convert_kit(_ICT_VARIANT_COUNT)
    write_archive(arguments.work, head_models)


if __name__ == "__main__":
    main()
