"""Lighting, optics, noise, compression and image borders, applied to batches of grey crops."""

import math

import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional

from tools.train.tensors import (
    get_coordinates,
    sample_flags,
    sample_log_uniform,
    sample_normal,
    sample_subset,
    sample_uniform,
    to_device,
)

_DCT = to_device(dct(torch.eye(8).numpy(), norm="ortho", axis=0))
_QUANTIZATION_STEPS = to_device([[1 + 0.55 * (u + v) for u in range(8)] for v in range(8)])


def _change_lighting(crops: Tensor) -> Tensor:
    """A tone curve, a gain, and often the edge of a shadow."""
    shape = len(crops), 1, 1, 1
    x, y = get_coordinates(crops.shape[-1])
    direction_rad, sharpness = (
        sample_uniform(0, math.tau, *shape),
        sample_log_uniform(1, 14, *shape),
    )
    offset = sample_uniform(-0.2, 0.2, *shape)
    edge = (
        x * direction_rad.cos() + offset
    ) * sharpness * 4 + y * direction_rad.sin() * sharpness * 4
    shadow = edge.sigmoid() * (sample_uniform(0.2, 0.85, *shape) * sample_flags(0.3, *shape))
    gain = torch.where(
        sample_flags(0.12, *shape),
        sample_uniform(0.12, 0.5, *shape),
        (0.03 + sample_normal(0.25, *shape)).exp(),
    )
    haze = sample_uniform(0, 0.5, *shape) * sample_flags(0.1, *shape)
    tone_mapped_crops = (crops.clamp(min=0) / 255) ** sample_normal(0.28, *shape).exp()
    return (tone_mapped_crops * (1 - shadow) * (255 * gain * (1 - haze)) + 200 * haze).clamp(0, 255)


def _apply_motion_blur(crops: Tensor) -> Tensor:
    shape = len(crops), 1, 1, 1
    x, y = get_coordinates(9)
    direction_rad = sample_uniform(0, math.pi, *shape)
    parallel_offset, normal_offset = (
        x * direction_rad.cos() + y * direction_rad.sin(),
        y * direction_rad.cos() - x * direction_rad.sin(),
    )
    kernels = (
        -((parallel_offset / sample_uniform(0.1, 0.5, *shape)) ** 2) - (normal_offset / 0.08) ** 2
    ).exp()
    kernels = kernels / kernels.sum((2, 3), keepdim=True)
    padded_crops = functional.pad(crops, (4,) * 4, mode="replicate").transpose(0, 1)
    return functional.conv2d(padded_crops, kernels, groups=len(crops)).transpose(0, 1)


def _add_sensor_artifacts(crops: Tensor) -> Tensor:
    """Noise, then in a quarter of the crops the quantisation of 8x8 blocks, as in JPEG."""
    count, block_count = len(crops), crops.shape[-1] // 8
    sigma = (
        sample_log_uniform(0.3, 7, count, 1, 1, 1) * crops.mean((2, 3), keepdim=True).sqrt() / 11
    )
    crops = crops + torch.randn_like(crops) * sigma
    rows = sample_subset(count, 0.25)
    blocks = crops[rows].view(-1, block_count, 8, block_count, 8).transpose(2, 3)
    steps = _QUANTIZATION_STEPS * sample_log_uniform(2, 12, len(rows), 1, 1, 1, 1)
    coefficients = (_DCT @ blocks @ _DCT.T / steps).round() * steps
    crops[rows] = (_DCT.T @ coefficients @ _DCT).transpose(2, 3).reshape(-1, *crops.shape[1:])
    return crops


def degrade_crops(crops: Tensor, low_resolutions_px: tuple[int, ...] = ()) -> Tensor:
    """7% of the crops pass through each of `low_resolutions_px`, which are multiples of 8."""
    count, size_px = len(crops), crops.shape[-1]
    crops = _change_lighting(crops)
    if low_resolutions_px:
        rows = sample_subset(count, 0.07)
        crops[rows] = _apply_motion_blur(crops[rows])
    degraded_crops = _add_sensor_artifacts(crops)
    for low_px in low_resolutions_px:
        rows = sample_subset(count, 0.07)
        downscaled_crops = functional.interpolate(
            crops[rows], low_px, mode="bilinear", antialias=True
        )
        degraded_crops[rows] = functional.interpolate(
            _add_sensor_artifacts(downscaled_crops), size_px, mode="bilinear"
        )
    return degraded_crops.clamp_(0, 255).round_()


def sample_image_bounds(count: int, size_px: int, probability: float) -> Tensor:
    """A mask of the pixels inside an image whose edge cuts the face, or frames it tightly."""
    x, y = get_coordinates(size_px)
    angle_rad = sample_normal(0.15, count, 1, 1, 1)
    x, y = x * angle_rad.cos() + y * angle_rad.sin(), y * angle_rad.cos() - x * angle_rad.sin()
    margins = torch.where(
        sample_flags(0.4, count, 1),
        sample_uniform(0.22, 0.42, count, 1) + sample_normal(0.04, count, 4),
        torch.where(sample_flags(0.3, count, 4), sample_uniform(-0.03, 0.45, count, 4), 1),
    )
    margins = torch.where(sample_flags(probability, count, 1), margins, 1)
    left, top, right, bottom = margins[..., None, None].split(1, 1)
    return (x > -left) & (x < right) & (y > -top) & (y < bottom)
