"""Random tensors and batched image sampling, on the GPU if there is one.

An image batch is (count, 1, side, side). Crop coordinates run from -0.5 to 0.5. A transform is
(count, 2, 3), from crop coordinates to the source's pixels.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_device(values: object, dtype: torch.dtype | None = torch.float32) -> Tensor:
    return torch.as_tensor(np.asarray(values), dtype=dtype).to(DEVICE)


def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape, device=DEVICE).uniform_(low, high)


def sample_log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return sample_uniform(math.log(low), math.log(high), *shape).exp()


def sample_normal(sigma: float, *shape: int) -> Tensor:
    return torch.empty(shape, device=DEVICE).normal_(0, sigma)


def sample_flags(probability: float, *shape: int) -> Tensor:
    return torch.rand(shape, device=DEVICE) < probability


def sample_integers(end: int, *shape: int) -> Tensor:
    return torch.randint(end, shape, device=DEVICE)


def sample_subset(total: int, fraction: float) -> Tensor:
    """Distinct indices. Their count is fixed, so that the host need not wait for the GPU."""
    return torch.rand(total, device=DEVICE).argsort()[: max(round(fraction * total), 1)]


def sample_weighted(cumulative_weights: Tensor, count: int) -> Tensor:
    positions = torch.rand(count, device=DEVICE) * cumulative_weights[-1]
    return torch.searchsorted(cumulative_weights, positions, right=True).clamp_(
        max=len(cumulative_weights) - 1
    )


@cache
def get_coordinates(size_px: int) -> tuple[Tensor, Tensor]:
    """The x and y of a crop's pixels, shaped to broadcast over an image batch."""
    steps = (torch.arange(size_px, device=DEVICE) + 0.5) / size_px - 0.5
    return steps.view(1, 1, 1, -1), steps.view(1, 1, -1, 1)


def expand_values(values: Tensor) -> Tensor:
    """One value for each image, shaped to broadcast over an image batch."""
    return values.reshape(-1, 1, 1, 1)


def build_transforms(rois: Tensor, x_scale: Tensor | float = 1.0) -> Tensor:
    """From rows of centre x, centre y, side and clockwise angle. An `x_scale` of -1 mirrors."""
    x, y, side, angle_rad = rois.unbind(1)
    cos, sin = side * angle_rad.cos(), side * angle_rad.sin()
    return torch.stack([cos * x_scale, -sin, x, sin * x_scale, cos, y], 1).view(-1, 2, 3)


def apply_transforms(transforms: Tensor, points: Tensor) -> Tensor:
    """(count, points, 2) crop coordinates as pixels."""
    return (transforms[:, None, :, :2] * points[:, :, None]).sum(3) + transforms[:, None, :, 2]


def invert_transforms(transforms: Tensor) -> Tensor:
    a, b, x, c, d, y = transforms.flatten(1).unbind(1)
    adjugate = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], 1)
    return (adjugate / (a * d - b * c)[:, None]).view(-1, 2, 3)


def compute_source_pixels(transforms: Tensor, size_px: int) -> Tensor:
    """(count, 2, side, side): the source's x and y for each pixel of each crop."""
    x, y = get_coordinates(size_px)
    columns = transforms[..., None, None]
    return (columns[:, :, 0] * x + columns[:, :, 2]) + columns[:, :, 1] * y


def warp_images(images: Tensor, transforms: Tensor, size_px: int) -> Tensor:
    """Bilinear crops of square images, with zero outside them."""
    normalized_transforms = transforms * (2 / images.shape[-1])
    normalized_transforms[:, :, 2] += 1 / images.shape[-1] - 1
    grid = compute_source_pixels(normalized_transforms, size_px).permute(0, 2, 3, 1)
    return functional.grid_sample(images.float(), grid, align_corners=False)
