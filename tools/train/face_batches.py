"""Augmented face crops with their landmarks, and the losses on those landmarks."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamface.imaging.landmarks import EYES, INNER, JAW, MOUTH
from tools.train.camera import degrade_crops, sample_image_bounds
from tools.train.occluders import Occluders
from tools.train.samplers import SceneSampler, TileSampler, perturb_rois, sample_signs
from tools.train.tensors import (
    sample_flags,
    sample_normal,
    sample_uniform,
    sample_weighted,
    to_device,
)
from tools.train.tiles import PHOTO, RENDERED

_BORDER_LEVEL = 64
_TRACKED_SIGMAS = to_device([0.03, 0.03, 0.05, 0.09])
_DETECTED_SIGMAS = to_device([0.085, 0.085, 0.17, 0.42])
_UPPER_POINTS = to_device([37, 38, 43, 44, 61, 62, 63], torch.long)
_LOWER_POINTS = to_device([41, 40, 47, 46, 67, 66, 65], torch.long)
_POINT_WEIGHTS = to_device(np.ones(68))
_POINT_WEIGHTS[JAW], _POINT_WEIGHTS[EYES], _POINT_WEIGHTS[MOUTH] = 0.7, 1.5, 1.1


class FaceBatches:
    """`kind_fractions` is the fraction of the samples for each kind of tile."""

    def __init__(self, work_directory: Path, kind_fractions: tuple[float, ...]) -> None:
        self.scenes, self.tiles = SceneSampler(work_directory), TileSampler(work_directory)
        self.occluders = Occluders(work_directory, self.scenes)
        labels, kinds = self.tiles.labels, self.tiles.labels["kind"]
        gaps = (self.tiles.points[:, _LOWER_POINTS] - self.tiles.points[:, _UPPER_POINTS]).norm(
            dim=2
        )
        gaps = (gaps / self.tiles.rois[:, 2:3]).cpu().numpy()
        # Photos with real surroundings, turned heads and rare expressions are sampled more often.
        weights = np.where(self.tiles.is_fairface, 1, 2.5)
        weights *= np.clip(labels["source_roi_px"] / 60, 0.3, 1)
        weights *= 1 + (abs(labels["angles_deg"][:, :2]) > [45, 22]).sum(1)
        weights *= 1 + (gaps[:, 4:].mean(1) > 0.07) + 2 * (labels["sunglasses"] == 1)
        weights = np.where(kinds == PHOTO, weights, 1) * self.tiles.is_labelled
        weights *= (np.array(kind_fractions) / np.bincount(kinds, weights))[kinds]
        self._cumulative_weights = to_device(np.cumsum(weights))
        self.sunglasses = to_device(labels["sunglasses"])
        self.is_rendered = to_device(kinds == RENDERED)

    def sample_indices(self, count: int) -> Tensor:
        return sample_weighted(self._cumulative_weights, count)

    def sample_roi_noise(self, count: int, detected_fraction: float) -> Tensor:
        """The errors of a tracked face's region, or of a detector's rough one."""
        is_detected = sample_flags(detected_fraction, count, 1)
        sigmas = torch.where(is_detected, _DETECTED_SIGMAS, _TRACKED_SIGMAS)
        return sample_normal(1, count, 4).clamp(-2.2, 2.2) * sigmas

    def crop_faces(
        self, indices: Tensor, roi_noise: Tensor, size_px: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As `TileSampler.crop`, with random mirroring and a small change of the face's width."""
        x_scale = sample_signs(len(indices)) * sample_normal(0.015, len(indices)).exp()
        rois = perturb_rois(self.tiles.rois[indices], roi_noise)
        return self.tiles.crop(indices, rois, x_scale, size_px)

    def augment_crops(
        self, gray: Tensor, opacity: Tensor, points: Tensor, is_inside: Tensor | None, rate: float
    ) -> tuple[Tensor, Tensor]:
        """The finished crops, and how far each point is occluded or outside the image, 0 to 1."""
        count, size_px = len(gray), gray.shape[-1]
        background = self.scenes.sample_backgrounds(count, size_px)
        crops = torch.lerp(background * sample_uniform(0.2, 1.1, count, 1, 1, 1), gray, opacity)
        occlusion = self.occluders.occlude(crops, points, rate)
        crops = degrade_crops(crops, (24, 32, 48, 64))
        in_bounds = sample_image_bounds(count, size_px, 0.13 * rate)
        if is_inside is not None:
            in_bounds = in_bounds & is_inside
        # An eye seen through a thin frame or between fingers is not occluded.
        occlusion = functional.avg_pool2d(torch.where(in_bounds, occlusion, 1), 3, 1, 1)
        point_occlusion = functional.grid_sample(
            occlusion, 2 * points[:, None, :, :2], padding_mode="border", align_corners=False
        )
        return torch.where(in_bounds, crops, _BORDER_LEVEL), point_occlusion[:, 0, 0]


def compute_point_losses(
    predicted_points: Tensor, expected_points: Tensor, occlusion: Tensor
) -> dict[str, Tensor]:
    weights = (1.3 - 1.2 * occlusion[:, INNER].mean(1, keepdim=True)).clamp(0.1, 1)
    errors = predicted_points - expected_points
    offsets = expected_points - expected_points.mean(1, keepdim=True)
    # The part of the error that is a rotation is what the pose stage measures.
    rotation = torch.linalg.cross(offsets, errors).sum(1) / offsets.square().sum((1, 2))[:, None]
    openings = errors[:, _UPPER_POINTS, 1] - errors[:, _LOWER_POINTS, 1]
    return {
        "points": 100 * (weights * _POINT_WEIGHTS * errors[..., :2].norm(dim=2)).mean(),
        "depth": 40 * (weights * errors[..., 2].abs()).mean(),
        "rotation": 20 * (weights * rotation.abs()).mean(),
        "openings": 130 * (weights * openings.abs()).mean(),
    }
