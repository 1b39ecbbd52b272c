"""The training images in device memory, and random crops of them."""

import math
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from streamface.imaging.landmarks import MIRROR_INDICES, ROI_SIDE_PER_RADIUS, ROI_WEIGHTS
from tools.train.crops import FAIRFACE
from tools.train.image_archive import load_images, load_labels
from tools.train.tensors import (
    DEVICE,
    apply_transforms,
    build_transforms,
    compute_source_pixels,
    expand_values,
    invert_transforms,
    sample_flags,
    sample_integers,
    sample_log_uniform,
    sample_normal,
    sample_uniform,
    to_device,
    warp_images,
)
from tools.train.tiles import PHOTO

_ROI_WEIGHTS, MIRROR_ORDER = to_device(ROI_WEIGHTS), to_device(MIRROR_INDICES, torch.long)
_LEVEL_COUNT = 5
_MAX_BOXES = 48


def compute_rois(points: Tensor) -> Tensor:
    """The tracker's region of interest, for (count, 68, 3) landmarks."""
    mean, centre, horizontal_axis, vertical_axis = (
        (_ROI_WEIGHTS[:, :, None] * points[:, None]).sum(2).unbind(1)
    )
    radius = (points - mean[:, None]).square().sum(2).mean(1).sqrt()
    angle_rad = torch.atan2(
        horizontal_axis[:, 1] - vertical_axis[:, 0], horizontal_axis[:, 0] + vertical_axis[:, 1]
    )
    return torch.stack([centre[:, 0], centre[:, 1], ROI_SIDE_PER_RADIUS * radius, angle_rad], 1)


def perturb_rois(rois: Tensor, noise: Tensor) -> Tensor:
    """`noise` has rows of shifts in sides, the log of a zoom, and an angle."""
    side = rois[:, 2:3]
    parts = (
        rois[:, :2] + noise[:, :2] * side,
        side * noise[:, 2:3].exp(),
        rois[:, 3:] + noise[:, 3:],
    )
    return torch.cat(parts, 1)


def sample_signs(count: int) -> Tensor:
    return 1 - 2 * sample_flags(0.5, count).float()


class SceneSampler:
    """Photos of any size, as image pyramids in one flat buffer, with their face boxes."""

    def __init__(self, work_directory: Path) -> None:
        images, levels = load_images(work_directory / "scenes.npz"), []
        for image in images:
            for _ in range(_LEVEL_COUNT):
                levels.append(image)
                image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        self._pixels = to_device(np.concatenate([level.ravel() for level in levels]), None)
        self._offsets = to_device(np.cumsum([0] + [level.size for level in levels]), torch.long)
        self._level_sizes = to_device([level.shape[::-1] for level in levels])
        self.sizes = self._level_sizes[::_LEVEL_COUNT]

        labels = load_labels(work_directory / "scenes.npz")
        self._box_scenes = labels["box_scene"]
        self._box_slots = np.arange(len(labels["box"])) - np.searchsorted(*[self._box_scenes] * 2)
        self._boxes = self.group_by_scene(labels["box"])
        box_counts = np.bincount(self._box_scenes, minlength=len(images))
        self.usable_indices = to_device(np.flatnonzero(box_counts <= _MAX_BOXES), torch.long)
        self._faceless_indices = to_device(np.flatnonzero(box_counts == 0), torch.long)

    def group_by_scene(self, box_rows: np.ndarray) -> Tensor:
        """(scenes, slots, columns) from a row for each box. Unused slots hold zeros."""
        grouped_rows = np.zeros((len(self.sizes), _MAX_BOXES, box_rows.shape[1]), np.float32)
        has_slot = self._box_slots < _MAX_BOXES
        grouped_rows[self._box_scenes[has_slot], self._box_slots[has_slot]] = box_rows[has_slot]
        return to_device(grouped_rows)

    def crop(self, indices: Tensor, transforms: Tensor, size_px: int) -> tuple[Tensor, Tensor]:
        """The pixels, mirrored past the photo's edges, and a mask of those inside the photo."""
        step_px = transforms[:, :, 1].norm(dim=1) / size_px
        level = (step_px.log2() + sample_uniform(0, 0.6, len(indices))).clamp(0, _LEVEL_COUNT - 1)
        level = level.long()
        level_indices, scale = indices * _LEVEL_COUNT + level, 0.5**level
        transforms = transforms * scale[:, None, None]
        transforms[:, :, 2] += (scale[:, None] - 1) / 2
        sizes = self._level_sizes[level_indices][:, :, None, None]
        source, max_coordinates = compute_source_pixels(transforms, size_px), sizes - 1.001
        is_inside = ((source - max_coordinates / 2).abs() < sizes / 2).all(1, keepdim=True)
        source = (
            max_coordinates - (source.remainder(2 * max_coordinates) - max_coordinates).abs()
        ).clamp_(min=0)
        corner = source.floor()
        fraction_x, fraction_y = (source - corner).split(1, 1)
        width = sizes[:, :1].long()
        upper_indices = (corner[:, 1:] * sizes[:, :1] + corner[:, :1]).long()
        upper_indices += expand_values(self._offsets[level_indices])
        rows = [
            torch.lerp(self._pixels[start].float(), self._pixels[1:][start].float(), fraction_x)
            for start in (upper_indices, upper_indices + width)
        ]
        return torch.lerp(*rows, fraction_y), is_inside

    def sample_rois(self, indices: Tensor, min_side_px: float, max_side_px: float) -> Tensor:
        count = len(indices)
        angle_rad = torch.where(
            sample_flags(0.6, count), sample_normal(0.25, count), sample_uniform(0, math.tau, count)
        )
        centre = self.sizes[indices] * sample_uniform(0.03, 0.97, count, 2)
        side = sample_log_uniform(min_side_px, max_side_px, count)
        return torch.cat([centre, side[:, None], angle_rad[:, None]], 1)

    def sample_backgrounds(self, count: int, size_px: int) -> Tensor:
        indices = self._faceless_indices[sample_integers(len(self._faceless_indices), count)]
        transforms = build_transforms(self.sample_rois(indices, 30, 350), sample_signs(count))
        return self.crop(indices, transforms, size_px)[0]

    def contains_face(self, indices: Tensor, rois: Tensor) -> Tensor:
        """A small part of a face, and a region far wider than one, count as no face."""
        boxes, side = self._boxes[indices], rois[:, 2:3]
        face_side = 1.3 * boxes[..., 2]
        distance = (boxes[..., :2] - rois[:, None, :2]).norm(dim=2)
        is_near = distance < 0.55 * torch.maximum(face_side, side)
        return (is_near & (face_side < 2.4 * side) & (face_side > 0.36 * side)).any(1)


class TileSampler:
    """The tiles of `tools.train.tiles`, with their labels."""

    def __init__(self, work_directory: Path) -> None:
        self.labels = dict(np.load(work_directory / "tiles.npz"))
        stored_tiles = np.load(work_directory / "tiles.npy", mmap_mode="c")
        self.tiles = torch.from_numpy(stored_tiles).to(DEVICE)
        self.is_labelled = np.isfinite(self.labels["points"][:, 0, 0])
        self.points = to_device(np.nan_to_num(self.labels["points"]))
        self.rois = compute_rois(self.points)
        self._is_photo = to_device(self.labels["kind"] == PHOTO, torch.bool)
        self.is_fairface = self.labels["dataset"] == FAIRFACE

    def crop(
        self, indices: Tensor, rois: Tensor, x_scale: Tensor, size_px: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The grey pixels, their opacity, and the landmarks in crop coordinates."""
        transforms = build_transforms(rois, x_scale)
        tiles = self.tiles[indices].float()
        # A photo's replicated edge fades out at a random rate.
        sharpness = torch.where(self._is_photo[indices], sample_log_uniform(1, 12, len(indices)), 1)
        tiles[:, 1:] = (1 - (1 - tiles[:, 1:] / 255) * expand_values(sharpness)).clamp_(min=0)
        gray, opacity = warp_images(tiles, transforms, size_px).split(1, 1)
        points = self.points[indices]
        points_2d = apply_transforms(invert_transforms(transforms), points[..., :2])
        depth = points[..., 2:] - points[..., 2:].mean(1, keepdim=True)
        points = torch.cat([points_2d, depth / rois[:, 2, None, None]], 2)
        points = torch.where(x_scale[:, None, None] < 0, points[:, MIRROR_ORDER], points)
        return gray, opacity, points
