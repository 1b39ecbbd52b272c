"""Hands, objects, masks and glasses, drawn over batches of face crops."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tools.train.hands import HAND_PX
from tools.train.image_archive import load_images
from tools.train.samplers import SceneSampler, sample_signs
from tools.train.tensors import (
    build_transforms,
    compute_source_pixels,
    expand_values,
    get_coordinates,
    invert_transforms,
    sample_flags,
    sample_integers,
    sample_log_uniform,
    sample_normal,
    sample_subset,
    sample_uniform,
    to_device,
    warp_images,
)


def _compute_skin_level(crops: Tensor) -> Tensor:
    third = crops.shape[-1] // 3
    return crops[..., third:-third, third:-third].mean((2, 3), keepdim=True)


def _compute_segment_distance(start: Tensor, end: Tensor, size_px: int) -> Tensor:
    """Each pixel's distance from the nearest of the (count, segments, 2) line segments."""
    x, y = get_coordinates(size_px)
    start_x, start_y = start[..., None, None].unbind(2)
    step_x, step_y = (end - start)[..., None, None].unbind(2)
    x, y = x - start_x, y - start_y
    segment_fraction = ((x * step_x + y * step_y) / (step_x**2 + step_y**2 + 1e-6)).clamp(0, 1)
    return torch.hypot(x - segment_fraction * step_x, y - segment_fraction * step_y).amin(
        1, keepdim=True
    )


class Occluders:
    """Each `_draw` method returns the texture and the mask of an occluder for each crop."""

    def __init__(self, work_directory: Path, scenes: SceneSampler) -> None:
        hands = np.array(load_images(work_directory / "hands.npz"))
        self._hands = to_device(hands.reshape(-1, 2, HAND_PX, HAND_PX), None)
        self._scenes = scenes

    def occlude(self, crops: Tensor, points: Tensor, rate: float = 1.0) -> Tensor:
        """Draw over a random part of `crops`, in place. Returns the occluded pixels' mask."""
        occlusion_mask = torch.zeros_like(crops)
        for draw, fraction in [
            (self._draw_glasses, 0.09),
            (self._draw_mask, 0.05),
            (self._draw_hand, 0.11),
            (self._draw_object, 0.2),
        ]:
            rows = sample_subset(len(crops), rate * fraction)
            selected_crops = crops[rows]
            texture, mask = draw(selected_crops, points[rows])
            crops[rows] = torch.lerp(selected_crops, texture.clamp(0, 255), mask)
            occlusion_mask[rows] = torch.maximum(occlusion_mask[rows], mask)
        return occlusion_mask

    def _sample_texture(self, crops: Tensor, max_contrast: float) -> Tensor:
        count = len(crops)
        texture = self._scenes.sample_backgrounds(count, crops.shape[-1])
        level = torch.where(
            sample_flags(0.35, count, 1, 1, 1),
            _compute_skin_level(crops) * sample_uniform(0.7, 1.3, count, 1, 1, 1),
            sample_uniform(0, 255, count, 1, 1, 1),
        )
        contrast = sample_uniform(-0.2, 1.4, count, 1, 1, 1).clamp(0, 1) * max_contrast
        return level + contrast * (texture - texture.mean((2, 3), keepdim=True))

    def _draw_hand(self, crops: Tensor, _points: Tensor) -> tuple[Tensor, Tensor]:
        count = len(crops)
        columns = [
            sample_normal(0.2, count),
            0.18 + sample_normal(0.2, count),
            sample_uniform(0.8, 1.6, count),
            sample_normal(1.0, count),
        ]
        placement = build_transforms(torch.stack(columns, 1), sample_signs(count))
        transforms = invert_transforms(placement) * HAND_PX
        transforms[:, :, 2] += HAND_PX / 2
        hands = self._hands[sample_integers(len(self._hands), count)]
        gray, mask = warp_images(hands, transforms, crops.shape[-1]).split(1, 1)
        contrast = sample_uniform(0.8, 2, count, 1, 1, 1)
        gain = _compute_skin_level(crops) / 125 * sample_uniform(0.75, 1.3, count, 1, 1, 1)
        return (125 + (gray - 125) * contrast) * gain, (mask / 225 - 0.07).clamp(0, 1)

    def _draw_object(self, crops: Tensor, _points: Tensor) -> tuple[Tensor, Tensor]:
        """A rectangle or an ellipse. A large one, such as a book, enters from one side."""
        count, size_px = len(crops), crops.shape[-1]
        angle_rad = sample_integers(4, count) * math.pi / 2
        angle_rad = angle_rad + sample_normal(0.35, count) * sample_flags(0.7, count)
        is_large = sample_flags(0.5, count, 1)
        direction = torch.stack([angle_rad.cos(), angle_rad.sin()], 1)
        centre = torch.where(
            is_large,
            direction * sample_uniform(0.44, 0.85, count, 1),
            sample_normal(0.22, count, 2),
        )
        half_sides = torch.where(is_large, 0.5, sample_uniform(0.03, 0.35, count, 2))
        half_sides[:, 1:] *= torch.where(is_large, sample_uniform(0.6, 2, count, 1), 1)
        rois = torch.cat([centre, torch.ones_like(centre[:, :1]), angle_rad[:, None]], 1)
        local_coordinates = compute_source_pixels(
            invert_transforms(build_transforms(rois)), size_px
        )
        local_coordinates = local_coordinates.abs() / half_sides[..., None, None]
        radius = torch.where(
            sample_flags(0.7, count, 1, 1, 1),
            local_coordinates.amax(1, keepdim=True),
            local_coordinates.norm(dim=1, keepdim=True),
        )
        sharpness = size_px * expand_values(half_sides.amin(1) * sample_uniform(0.3, 1, count))
        return self._sample_texture(crops, 1.0), ((1 - radius) * sharpness + 0.5).clamp(0, 1)

    def _draw_mask(self, crops: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """A medical mask: a fan of thick lines from the nose to the jaw, with pleats."""
        count, size_px, points_2d = len(crops), crops.shape[-1], points[..., :2]
        nose = torch.lerp(
            points_2d[:, 29:30], points_2d[:, 33:34], sample_uniform(0, 0.8, count, 1, 1)
        )
        jaw = torch.lerp(
            points_2d[:, 2:15], points_2d[:, 62:63], sample_uniform(0.12, 0.3, count, 1, 1)
        )
        distance = _compute_segment_distance(nose.expand_as(jaw), jaw, size_px)
        mask = ((sample_uniform(0.05, 0.08, count, 1, 1, 1) - distance) * size_px).clamp(0, 1)
        x, y = get_coordinates(size_px)
        arc = y + sample_normal(0.8, count, 1, 1, 1) * (x - expand_values(points_2d[:, 30, 0])) ** 2
        pleats = (arc * sample_uniform(40, 110, count, 1, 1, 1)).sin()
        shading = 1 + pleats * sample_uniform(-0.03, 0.12, count, 1, 1, 1).clamp(min=0)
        return self._sample_texture(crops, 0.4) * shading, mask

    def _draw_glasses(self, crops: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Frames, with dark lenses 65% of the time."""
        count, size_px = len(crops), crops.shape[-1]
        eyes = points[:, 36:48].view(count, 2, 6, 3).mean(2)
        horizontal_axis = eyes[:, 1:] - eyes[:, :1]
        forward_axis = eyes.mean(1, keepdim=True) - (points[:, :1] + points[:, 16:17]) / 2
        vertical_axis = functional.normalize(
            torch.linalg.cross(horizontal_axis, forward_axis), dim=2
        )
        vertical_axis = vertical_axis * horizontal_axis.norm(dim=2, keepdim=True)
        centres = (eyes + 0.27 * forward_axis + 0.06 * vertical_axis)[..., :2]
        half_width = (
            horizontal_axis[..., :2].norm(dim=2) * sample_uniform(0.3, 0.38, count, 1) + 0.035
        )
        half_height = (
            vertical_axis[..., :2].norm(dim=2) * sample_uniform(0.24, 0.42, count, 1) + 1e-3
        )
        angle_rad = expand_values(torch.atan2(-vertical_axis[..., 0], vertical_axis[..., 1]))
        x, y = get_coordinates(size_px)
        x, y = x - centres[..., 0, None, None], y - centres[..., 1, None, None]
        local_x = (x * angle_rad.cos() + y * angle_rad.sin()).abs() / expand_values(half_width)
        local_y = (y * angle_rad.cos() - x * angle_rad.sin()).abs() / expand_values(half_height)
        power = sample_uniform(2, 4, count, 1, 1, 1)
        radius = ((local_x**power + local_y**power) ** (1 / power)).amin(1, keepdim=True)
        outside_px = (radius - 1) * expand_values(half_height) * size_px
        is_left_nearer = (points[:, 0, 2] < points[:, 16, 2])[:, None, None]
        ear = torch.where(is_left_nearer, points[:, :1, :2], points[:, 16:17, :2])
        near_centre = torch.where(is_left_nearer, centres[:, :1], centres[:, 1:])
        starts = torch.cat([centres[:, :1], near_centre], 1) - 0.1 * vertical_axis[..., :2]
        ends = torch.cat([centres[:, 1:], ear], 1) - 0.1 * vertical_axis[..., :2]
        bars_px = _compute_segment_distance(starts, ends, size_px) * size_px
        thickness_px = sample_log_uniform(0.004, 0.016, count, 1, 1, 1) * size_px
        rims_px = torch.minimum(outside_px.abs(), bars_px + (outside_px < 0) * size_px)
        frames = (thickness_px + 0.5 - rims_px).clamp(0, 1)
        lenses = (0.5 - outside_px).clamp(0, 1) * sample_flags(0.65, count, 1, 1, 1)
        reflection = self._scenes.sample_backgrounds(count, size_px)
        tinted_crops = crops * sample_uniform(-0.1, 0.2, count, 1, 1, 1).clamp(min=0)
        tinted_crops = tinted_crops + reflection * sample_log_uniform(0.03, 0.8, count, 1, 1, 1)
        frame_level = sample_log_uniform(5, 220, count, 1, 1, 1).expand_as(tinted_crops)
        return torch.lerp(tinted_crops, frame_level, frames), torch.maximum(frames, lenses)
