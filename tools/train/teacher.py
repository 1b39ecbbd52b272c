"""Train a large landmark network, and label every crop with it: python -m tools.train.teacher WORK.

MediaPipe fails past about 50 degrees of yaw. This network learns those poses from the rendered and
reposed tiles, and carries them over to photos. It starts from DINOv2-small in WORK/dinov2, and is
not shipped. Writes WORK/labels.npz.
"""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Dinov2Model

from streamface.imaging.landmarks import INNER
from tools.train.face_batches import FaceBatches, compute_point_losses
from tools.train.geometry import TILE_PX, TILE_ROI_PX
from tools.train.loop import enable_mixed_precision, parse_training_arguments, train_network
from tools.train.samplers import MIRROR_ORDER, TileSampler, compute_rois, perturb_rois
from tools.train.tensors import (
    DEVICE,
    apply_transforms,
    build_transforms,
    get_coordinates,
    sample_normal,
    to_device,
)
from tools.train.tiles import PHOTO

_GRID_SIZE = 12
_CROP_PX = 14 * _GRID_SIZE
_LOG_ZOOM = math.log(1.1)
_BATCH_SIZE = 192
_KIND_FRACTIONS = 0.28, 0.03, 0.33, 0.36
_VIEW_COUNT = 6
# In sides of the region of interest: the RMS disagreement between the views of one crop.
_MAX_SPREAD = 0.02


class TeacherNetwork(nn.Module):
    """Each patch token predicts every point. A softmax over the tokens weights the predictions."""

    def __init__(self, backbone_directory: Path) -> None:
        super().__init__()
        self.backbone = Dinov2Model.from_pretrained(backbone_directory, dtype=torch.float32)
        embeddings = self.backbone.embeddings
        with torch.no_grad():  # Interpolate the positions once, and not in every forward pass.
            tokens = torch.zeros(1, _GRID_SIZE**2 + 1, 384)
            positions = embeddings.interpolate_pos_encoding(tokens, _CROP_PX, _CROP_PX)
        embeddings.position_embeddings = nn.Parameter(positions)
        self.head = nn.Linear(384, 68 * 4)
        nn.init.zeros_(self.head.weight)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The points, and the mean squared distance of each from the tokens that predict it."""
        centre = pixels[:, :, 38:-38, 38:-38]
        pixels = (pixels - centre.mean((2, 3), keepdim=True)) / (
            centre.std((2, 3), keepdim=True) + 8
        )
        with enable_mixed_precision(pixels):
            tokens = self.backbone(pixels.clamp(-4, 4).expand(-1, 3, -1, -1)).last_hidden_state
        outputs = self.head(tokens[:, 1:].float()).view(len(pixels), -1, 68, 4)
        x, y = torch.broadcast_tensors(*get_coordinates(_GRID_SIZE))
        positions = torch.stack([x, y, torch.zeros_like(x)], -1).view(-1, 1, 3)
        weights = outputs[..., :1].softmax(1)
        points = (weights * (positions + 0.05 * outputs[..., 1:])).sum(1)
        distances = (positions - points.detach()[:, None])[..., :2].square()
        return points, (weights * distances).sum((1, 3))


def _predict_points(
    network: TeacherNetwork, tiles: TileSampler, indices: Tensor, rois: Tensor, is_mirrored: bool
) -> Tensor:
    x_scale = torch.full_like(rois[:, 0], -1.0 if is_mirrored else 1.0)
    rois = torch.cat([rois[:, :2], rois[:, 2:3] * math.exp(_LOG_ZOOM), rois[:, 3:]], 1)
    gray, opacity, _ = tiles.crop(indices, rois, x_scale, _CROP_PX)
    points = network(gray * opacity + 64 * (1 - opacity))[0]
    points_2d = apply_transforms(build_transforms(rois, x_scale), points[..., :2])
    points = torch.cat([points_2d, points[..., 2:] * rois[:, 2, None, None]], 2)
    return points[:, MIRROR_ORDER] if is_mirrored else points


@torch.inference_mode()
def _label_crops(
    network: TeacherNetwork, tiles: TileSampler, indices: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean points over jittered and mirrored views, and the views' disagreement."""
    rois = to_device([TILE_PX / 2, TILE_PX / 2, TILE_ROI_PX, 0]).expand(len(indices), 4)
    for is_mirrored in (False, True):
        rois = compute_rois(_predict_points(network, tiles, indices, rois, is_mirrored))
    views = torch.stack([
        _predict_points(
            network, tiles, indices, perturb_rois(rois, sample_normal(0.03, len(rois), 4)), view % 2
        )
        for view in range(_VIEW_COUNT)
    ])  # fmt: skip
    return views.mean(0), views.var(0).sum(2).mean(1).sqrt() / rois[:, 2]


def _save_labels(network: TeacherNetwork, tiles: TileSampler, path: Path) -> None:
    indices = torch.arange(np.count_nonzero(tiles.labels["kind"] == PHOTO), device=DEVICE)
    batches = [_label_crops(network, tiles, batch) for batch in indices.split(1024)]
    points, spreads = (torch.cat(column) for column in zip(*batches, strict=True))
    rois, points, spreads = (t.cpu().numpy() for t in (compute_rois(points), points, spreads))
    # Where MediaPipe has labelled the crop too, the mean of the two is better than either.
    mesh_points = tiles.labels["points"][: len(points)]
    distances = np.linalg.norm((mesh_points - points)[:, INNER, :2], axis=2).mean(1) / rois[:, 2]
    is_consistent = distances < 0.02
    points[is_consistent] += 0.35 * (mesh_points - points)[is_consistent]
    is_reliable = (spreads < _MAX_SPREAD) & (abs(np.log(rois[:, 2] / TILE_ROI_PX)) < 0.45)
    is_reliable &= np.hypot(*(rois[:, :2] - TILE_PX / 2).T) < 0.3 * TILE_ROI_PX
    print(f"{is_reliable.mean():.1%} reliable; spread {np.quantile(spreads, [0.5, 0.9, 0.97])}")
    points[~is_reliable] = np.nan
    np.savez_compressed(path, points=points.astype(np.float16), spreads=spreads)


def main() -> None:
    arguments = parse_training_arguments(__doc__, 6000)
    work_directory = arguments.work_directory
    batches = FaceBatches(work_directory, _KIND_FRACTIONS)
    network = TeacherNetwork(work_directory / "dinov2").to(DEVICE)
    batch_size = round(_BATCH_SIZE * arguments.batch_scale)

    def compute_losses(_step: int) -> dict[str, Tensor]:
        roi_noise = batches.sample_roi_noise(batch_size, 0.25)
        roi_noise[:, 2] += _LOG_ZOOM
        indices = batches.sample_indices(batch_size)
        gray, opacity, points = batches.crop_faces(indices, roi_noise, _CROP_PX)
        crops, occlusion = batches.augment_crops(gray, opacity, points, None, rate=0.7)
        predicted_points, distances = network(crops)
        return compute_point_losses(predicted_points, points, occlusion) | {
            "locality": 5 * distances.mean()
        }

    layers = network.backbone.encoder.layer
    groups = [
        {"params": network.backbone.embeddings.parameters(), "lr": 3e-5},
        *(
            {"params": layers[first : first + 4].parameters(), "lr": rate}
            for first, rate in [(0, 5e-5), (4, 1e-4), (8, 2e-4)]
        ),
        {"params": [*network.backbone.layernorm.parameters(), *network.head.parameters()]},
    ]
    optimizer = torch.optim.AdamW(groups, 1e-3, (0.9, 0.98), weight_decay=0.02, fused=True)
    train_network(network, [optimizer], compute_losses, arguments, work_directory / "teacher.pt")
    _save_labels(network, batches.tiles, work_directory / "labels.npz")


if __name__ == "__main__":
    main()
