"""Build the coarse-pose training faces: python -m tools.train.view_labels WORK OUTPUT.npz.

Reads WORK's crops.npz, mesh_labels.npz and avatars.npz. Each face has a tile, a yaw, a pitch, and
two boxes: the bounds of its landmarks, which `detect` gives, and YuNet's. Photos that have no
landmarks, which include all profiles, get their angles from Intel's head pose model.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import openvino
from scipy.spatial.transform import Rotation

from streamface.detection.yunet import detect_faces
from streamface.imaging.box_crop import crop_box
from tools.render.portraits import render_random_portrait
from tools.shared import SHARED
from tools.train.crops import FAIRFACE
from tools.train.geometry import TILE_PX, fit_rotation
from tools.train.image_archive import load_images, load_labels
from tools.train.relief import ReliefWarper, load_skin_mesh, sample_extra_rotation
from tools.train.tiles import PHOTO, PX_PER_MM, RENDERED, REPOSED, pad_crop

_LABELLED_COUNT, _UNLABELLED_COUNT, _REPOSED_COUNT, _RENDERED_COUNT = 5000, 13_000, 2500, 1200
_MIN_SOURCE_ROI_PX = 40
_TEACHER_PX, _TEACHER_MARGIN = 60, 1.15
_FRONTAL_YAW_DEG = 22

type SourceTile = tuple[int, int, np.ndarray, np.ndarray]
"""The kind, the index of the crop or render, the tile, and (68, 3) points that may be NaN."""


def _generate_tiles(work_directory: Path, rng: np.random.Generator) -> Iterator[SourceTile]:
    crops, images = (load(work_directory / "crops.npz") for load in (load_labels, load_images))
    points = np.load(work_directory / "mesh_labels.npz")["points"].astype(np.float32)
    is_labelled = np.isfinite(points[:, 0, 0])
    # FairFace has no margin around the face, so the other data sets are sampled more often.
    weights = np.where(crops["dataset"] == FAIRFACE, 1, 4)
    weights = weights * (crops["source_roi_px"] > _MIN_SOURCE_ROI_PX)
    vertices, _, landmark_vertices = load_skin_mesh()
    rotations = fit_rotation(vertices[landmark_vertices], np.nan_to_num(points))
    yaw_weights = is_labelled * weights * (0.15 + abs(rotations[:, 0, 2]))
    warper = ReliefWarper()
    for kind, count, probabilities in (
        (PHOTO, _LABELLED_COUNT, yaw_weights),
        (PHOTO, _UNLABELLED_COUNT, ~is_labelled * weights),
        (REPOSED, _REPOSED_COUNT, yaw_weights),
    ):
        for index in rng.choice(len(points), count, False, probabilities / probabilities.sum()):
            tile, tile_points = pad_crop(images[index], crops["corner"][index]), points[index]
            if kind == REPOSED:
                extra_rotation = sample_extra_rotation(rotations[index], rng)
                tile, tile_points = warper.warp_tile(
                    tile, tile_points, rotations[index], extra_rotation, rng.choice([1.2, 5, 99])
                )
            yield kind, index, tile, tile_points
    for seed in range(_RENDERED_COUNT):
        portrait = render_random_portrait(work_directory, seed, TILE_PX, PX_PER_MM)
        yield RENDERED, seed, np.stack([portrait.gray, portrait.alpha]), portrait.points


def _detect_central_box(gray: np.ndarray) -> np.ndarray:
    """Return YuNet's box of the face at the centre of a tile, or NaN."""
    for face in detect_faces(cv2.cvtColor(cv2.pyrDown(gray), cv2.COLOR_GRAY2BGR), 0.6):
        box = 2 * np.array(face.box)
        if np.linalg.norm(box[:2] + box[2:] / 2 - TILE_PX / 2) < box[3] / 3:
            return box
    return np.full(4, np.nan)


def _estimate_angles(teacher: openvino.CompiledModel, gray: np.ndarray, box: np.ndarray) -> list:
    """Return the teacher's yaw and pitch. Large yaws are averaged with the mirror image's."""
    side_px = _TEACHER_MARGIN * box[2:].mean()
    left, top = box[:2] + (box[2:] - side_px) / 2
    crop = crop_box(gray, (left, top, side_px, side_px), (_TEACHER_PX, _TEACHER_PX))
    batch = np.tile(crop, (1, 3, 1, 1))
    outputs = teacher(batch)
    yaw, pitch = -outputs["fc_y"].item(), -outputs["fc_p"].item()
    if abs(yaw) > _FRONTAL_YAW_DEG:
        yaw = (yaw + teacher(batch[..., ::-1].copy())["fc_y"].item()) / 2
    return [yaw, pitch]


def main(work_directory: Path, output_path: Path) -> None:
    cv2.setNumThreads(1)
    teacher = openvino.compile_model(
        SHARED / "teachers/head-pose-estimation-adas-0001.xml", "CPU", {"INFERENCE_NUM_THREADS": 1}
    )
    vertices, _, landmark_vertices = load_skin_mesh()
    rows = []
    for kind, index, tile, points in _generate_tiles(work_directory, np.random.default_rng(0)):
        gray = tile[0] if kind == PHOTO else np.where(tile[1] > 127, tile[0], np.uint8(110))
        yunet_box, angles, teacher_angles = _detect_central_box(gray), [np.nan] * 2, [np.nan] * 2
        if has_points := np.isfinite(points[0, 0]):
            rotation = Rotation.from_matrix(fit_rotation(vertices[landmark_vertices], points))
            angles = rotation.as_euler("YXZ", degrees=True)[:2] * [1, -1]
        elif np.isnan(yunet_box[0]):
            continue
        # The teacher also labels a quarter of the faces that have points, for its calibration.
        if np.isfinite(yunet_box[0]) and (not has_points or index % 4 == 0):
            teacher_angles = _estimate_angles(teacher, gray, yunet_box)
        landmark_box = np.r_[points[:, :2].min(0), np.ptp(points[:, :2], axis=0)]
        rows.append((kind, index, tile, angles, teacher_angles, landmark_box, yunet_box))
    names = "kind", "source_index", "tile", "angles", "teacher_angles", "landmark_box", "yunet_box"
    columns = map(np.array, zip(*rows, strict=True))
    np.savez(output_path, **dict(zip(names, columns, strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
