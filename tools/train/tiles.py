"""Build the training tiles: python -m tools.train.tiles WORK LABELS.npz REPOSED RENDERED.

A tile is a grey plane and an alpha plane around one face. There is one for each crop; copies with
closed eyes; REPOSED copies in other poses; and RENDERED heads, whose labels are exact. Writes
WORK/tiles.npy and WORK/tiles.npz. Crop `i` is tile `i`, with NaN points if it has no label.
"""

import multiprocessing
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from streamface.imaging.landmarks import EYES
from tools.render.portraits import render_random_portrait
from tools.train.crops import FAIRFACE
from tools.train.geometry import TILE_PX, TILE_ROI_PX, compute_radius, fit_rotation
from tools.train.image_archive import load_images, load_labels
from tools.train.relief import ReliefWarper, load_skin_mesh, sample_extra_rotation

PHOTO, BLINK, REPOSED, RENDERED = range(4)
PX_PER_MM = TILE_ROI_PX / 210
_BLINKS_PER_REPOSED = 0.2
_MIN_SOURCE_ROI_PX = 64
_CHUNK_SIZE = 200
# Between these ratios of brightness, eyes to cheeks, it is unknown whether there are sunglasses.
_SUNGLASSES_RATIO, _BARE_EYES_RATIO = 0.36, 0.5


def pad_crop(crop: np.ndarray, corner: np.ndarray) -> np.ndarray:
    """Return a crop's tile. Alpha fades over 16 px outside the photo; augmentation sharpens it."""
    left, top = corner
    margins = top, TILE_PX - top - crop.shape[0], left, TILE_PX - left - crop.shape[1]
    gray = cv2.copyMakeBorder(crop, *margins, cv2.BORDER_REPLICATE)
    is_inside = cv2.copyMakeBorder(np.ones_like(crop), *margins, cv2.BORDER_CONSTANT, value=0)
    distance = cv2.distanceTransform(1 - is_inside, cv2.DIST_C, 3)
    return np.stack([gray, (255 - 16 * distance).clip(0).astype(np.uint8)])


def _close_eyes(
    tile: np.ndarray, points: np.ndarray, closure: float
) -> tuple[np.ndarray, np.ndarray]:
    """Stretch the upper lids down by a fraction of the eyes' opening. Few photos show a blink."""
    tile, points = tile.copy(), points.copy()
    for first in (36, 42):
        eye = points[first : first + 6, :2]
        width = eye[3, 0] - eye[0, 0]
        left, top = np.maximum(eye.min(0) - [0.2 * width, 0.5 * width], 0).astype(int)
        patch = tile[0, top : int(eye[:, 1].max()) + 3, left : int(eye[3, 0] + 0.2 * width) + 1]
        y, x = np.indices(patch.shape, np.float32)
        upper_lid_y = np.interp(x + left, *eye[:4].T) - top - 0.04 * width  # Above the lashes.
        lower_lid_y = np.interp(x + left, *eye[[0, 5, 4, 3]].T) - top
        lid = upper_lid_y + closure * np.maximum(lower_lid_y - upper_lid_y - 0.04 * width, 0)
        source = np.where(y < lid, y * upper_lid_y / np.maximum(lid, 1), y).astype(np.float32)
        patch[:] = cv2.remap(patch, x, source, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        upper_points, lower_points = [first + 1, first + 2], [first + 5, first + 4]
        points[upper_points] += closure * (points[lower_points] - points[upper_points])
    return tile, points


def _label_sunglasses(gray: np.ndarray, points: np.ndarray) -> float:
    """1 if the eyes and the skin just under them are far darker than the cheeks; NaN if unsure."""
    eyes, nose_wings = points[EYES, :2].reshape(2, 6, 2), points[[31, 35], :2]
    vertical_axis = (points[33] - points[27])[:2]
    lenses = np.concatenate([eyes + 0.08 * vertical_axis, eyes + 0.25 * vertical_axis], axis=1)
    cheeks = (eyes + vertical_axis + nose_wings[:, None]) / 2
    nearer_side = np.argmin(points[[36, 45], 2])
    lens, cheek = (
        np.median(
            gray[tuple(np.rint(samples[nearer_side]).clip(0, TILE_PX - 1).astype(int).T[::-1])]
        )
        for samples in (lenses, cheeks)
    )
    ratio = (lens + 8) / (cheek + 8)
    return 1.0 if ratio < _SUNGLASSES_RATIO else 0.0 if ratio > _BARE_EYES_RATIO else np.nan


def _plan_tiles(
    crops: dict[str, np.ndarray], points: np.ndarray, reposed_count: int, rendered_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's kind, and the index of its crop (0 for a render)."""
    rng = np.random.default_rng(0)
    sources = np.flatnonzero(
        np.isfinite(points[:, 0, 0]) & (crops["source_roi_px"] > _MIN_SOURCE_ROI_PX)
    )
    vertices, _, landmark_vertices = load_skin_mesh()
    rotations = fit_rotation(vertices[landmark_vertices], points[sources])
    # FairFace has no margin, so the other sets give better profiles.
    weights = np.where(crops["dataset"][sources] == FAIRFACE, 1, 3)
    weights = weights * (0.4 + 3 * np.minimum(abs(rotations[:, 0, 2]), 0.7))
    reposed_indices = rng.choice(sources, reposed_count, p=weights / weights.sum())
    eye_widths = points[sources][:, [39, 45], 0] - points[sources][:, [36, 42], 0]
    can_blink = eye_widths.min(1) > 0.25 * compute_radius(points[sources])
    can_blink &= (abs(points[sources, EYES, :2] - TILE_PX / 2) < 0.4 * TILE_PX).all((1, 2))
    blinks = rng.choice(sources[can_blink], int(_BLINKS_PER_REPOSED * reposed_count))
    groups = np.arange(len(points)), blinks, reposed_indices, np.zeros(rendered_count, int)
    return np.repeat(range(4), [len(group) for group in groups]), np.concatenate(groups)


@cache
def _load_warper() -> tuple[ReliefWarper, np.ndarray]:
    vertices, _, landmark_vertices = load_skin_mesh()
    return ReliefWarper(), vertices[landmark_vertices]


def _build_tile(
    work_directory: Path, seed: int, kind: int, tile: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The tile, its landmarks and its label for sunglasses, from those of its crop."""
    rng = np.random.default_rng(seed)
    if kind == RENDERED:
        portrait = render_random_portrait(work_directory, seed, TILE_PX, PX_PER_MM)
        tile, points = np.stack([portrait.gray, portrait.alpha]), portrait.points
    if np.isnan(points[0, 0]):
        return tile, points, np.nan
    sunglasses = _label_sunglasses(tile[0], points)
    if kind == BLINK and sunglasses == 0:
        tile, points = _close_eyes(tile, points, min(rng.uniform(0.4, 1.4), 0.97))
    elif kind == REPOSED:
        warper, mean_shape = _load_warper()
        rotation = fit_rotation(mean_shape, points)
        extra_rotation = sample_extra_rotation(rotation, rng)
        margin_cells = rng.choice([1.2, 5, 99, 99])
        tile, points = warper.warp_tile(tile, points, rotation, extra_rotation, margin_cells)
    return tile, points, sunglasses


def _build_chunk(job: tuple[Path, int, list[tuple]]) -> list[tuple[np.ndarray, float]]:
    work_directory, start, rows = job
    cv2.setNumThreads(0)
    tiles, labels = np.load(work_directory / "tiles.npy", mmap_mode="r+"), []
    for index, (kind, crop, corner, points) in enumerate(rows, start):
        tiles[index], *label = _build_tile(
            work_directory, index, kind, pad_crop(crop, corner), points
        )
        labels.append(label)
    return labels


def main(work_directory: Path, labels_path: Path, reposed_count: int, rendered_count: int) -> None:
    crops, images = (load(work_directory / "crops.npz") for load in (load_labels, load_images))
    points = np.load(labels_path)["points"].astype(np.float32)
    kinds, sources = _plan_tiles(crops, points, reposed_count, rendered_count)
    shape = len(kinds), 2, TILE_PX, TILE_PX
    np.lib.format.open_memmap(work_directory / "tiles.npy", "w+", np.uint8, shape)
    rows = [
        (k, images[i], crops["corner"][i], points[i]) for k, i in zip(kinds, sources, strict=True)
    ]
    starts = range(0, len(rows), _CHUNK_SIZE)
    # The workers inherit the compiled code and the meshes that these first tiles load.
    _build_chunk((work_directory, 0, [rows[-rendered_count - 1], *rows[-30:]]))
    with multiprocessing.get_context("fork").Pool() as pool:
        jobs = [(work_directory, start, rows[start : start + _CHUNK_SIZE]) for start in starts]
        labels = [label for chunk in pool.imap(_build_chunk, jobs) for label in chunk]
    points, sunglasses = map(np.array, zip(*labels, strict=True))
    vertices, _, landmark_vertices = load_skin_mesh()
    rotations = fit_rotation(vertices[landmark_vertices], np.nan_to_num(points))
    np.savez(
        work_directory / "tiles.npz",
        points=points.astype(np.float32),
        angles_deg=Rotation.from_matrix(rotations).as_euler("YXZ", degrees=True) * [1, -1, 1],
        sunglasses=sunglasses,
        kind=kinds,
        dataset=crops["dataset"][sources],
        source_roi_px=np.where(kinds == RENDERED, TILE_ROI_PX, crops["source_roi_px"][sources]),
        crop_index=sources,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
