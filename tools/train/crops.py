"""Crop every training face from its photo: python -m tools.train.crops DATA WORK.

Needs WORK/scenes.npz, and MediaPipe's meshes of the first photos of `list_portraits`. Writes
WORK/crops.npz. A crop is the part of a tile that its photo covers.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tools.train.geometry import TILE_PX, TILE_ROI_PX
from tools.train.image_archive import encode_image, load_labels, save_images

FAIRFACE, PORTRAITS, SCENES = range(3)
_FAIRFACE_ROI = 112.0, 128.0, 238.0
_MIN_SCENE_FACE_PX = 11
_ROI_PER_BOX = 1.3


class SourceFace(NamedTuple):
    dataset: int
    path: Path
    roi: tuple[float, float, float]
    """Centre x, centre y and side, in the photo's pixels or, for a scene, the stored scene's."""
    mesh_index: int = -1
    box_index: int = -1


def list_portraits(data_directory: Path) -> list[Path]:
    """The photos with one face each. FairFace's validation photos are kept for scoring."""
    patterns = "congress/images/*", "parliament/**/mpsOfficial/*", "fairface/fair_face/train/*"
    return [path for pattern in patterns for path in sorted(data_directory.glob(pattern))]


def _list_faces(
    data_directory: Path, meshes: np.ndarray, scenes: dict[str, np.ndarray]
) -> Iterator[SourceFace]:
    for index, path in enumerate(list_portraits(data_directory)):
        mesh_index = index if index < len(meshes) and np.isfinite(meshes[index, 0, 0]) else -1
        if path.is_relative_to(data_directory / "fairface"):
            yield SourceFace(FAIRFACE, path, _FAIRFACE_ROI, mesh_index)
        elif mesh_index >= 0:
            points = meshes[index, :, :2]
            roi = (*points.mean(0), 1.25 * np.ptp(points, axis=0).mean())
            yield SourceFace(PORTRAITS, path, roi, mesh_index)
    for index in np.flatnonzero(scenes["box_is_face"] & (scenes["box"][:, 2] > _MIN_SCENE_FACE_PX)):
        x, y, side = scenes["box"][index]
        path = data_directory / scenes["paths"][scenes["box_scene"][index]]
        yield SourceFace(SCENES, path, (x, y + 0.08 * side, _ROI_PER_BOX * side), box_index=index)


def main(data_directory: Path, work_directory: Path) -> None:
    cv2.setNumThreads(1)
    meshes = np.load(work_directory / "portrait_meshes.npy", mmap_mode="r")
    scenes = load_labels(work_directory / "scenes.npz")
    encoded_images, rows = [], []
    loaded_path, photo = None, np.empty(0)
    for face in _list_faces(data_directory, meshes, scenes):
        if face.path != loaded_path:
            loaded_path, photo = face.path, cv2.imread(str(face.path), cv2.IMREAD_GRAYSCALE)
        *centre, side = face.roi
        scale = TILE_ROI_PX / side
        shift = TILE_PX / 2 - scale * np.array(centre)
        photo_scale = scale
        if face.dataset == SCENES:
            photo_scale *= scenes["box_scene_width"][face.box_index] / photo.shape[1]
        source = photo
        if photo_scale < 0.8:
            source = cv2.GaussianBlur(photo, (0, 0), 0.35 / photo_scale)
        corner = np.ceil(shift).clip(0).astype(int)
        end = (shift + photo_scale * (np.array(photo.shape[::-1]) - 1) + 1).clip(0, TILE_PX)
        transform = np.column_stack([photo_scale * np.eye(2), shift - corner])
        crop = cv2.warpAffine(source, transform, end.astype(int) - corner)
        encoded_images.append(encode_image(crop, 82))
        roi_px = TILE_ROI_PX / photo_scale
        rows.append((face.dataset, corner, scale, shift, roi_px, face.mesh_index, face.box_index))
    # A point p of the photo or stored scene is at scale * p + shift in the tile.
    names = "dataset", "corner", "scale", "shift", "source_roi_px", "mesh_index", "box_index"
    columns = map(np.array, zip(*rows, strict=True))
    save_images(
        work_directory / "crops.npz", encoded_images, **dict(zip(names, columns, strict=True))
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
