"""Train the landmark network: python -m tools.train.landmarks WORK. Writes WORK/landmarks.pt."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamface.detection.geometry import CROP_PX
from streamface.imaging.landmarks import EYES, INNER
from tools.train.face_batches import FaceBatches, compute_point_losses
from tools.train.loop import (
    ResidualBlock,
    build_convolution,
    build_optimizers,
    enable_mixed_precision,
    parse_training_arguments,
    train_network,
)
from tools.train.samplers import SceneSampler, compute_rois, perturb_rois, sample_signs
from tools.train.tensors import (
    DEVICE,
    apply_transforms,
    build_transforms,
    sample_flags,
    sample_integers,
    sample_normal,
    sample_uniform,
    sample_weighted,
    to_device,
)

KIND_FRACTIONS = 0.5, 0.05, 0.3, 0.15
# Upright faces, rotated faces, small parts of faces, and regions of scenes that hold no face.
_SAMPLE_COUNTS = 736, 64, 32, 192
_NO_FACE = 4
_POOL_SIZE, _MINING_COUNT, _MINING_INTERVAL = 400_000, 8192, 25
_POOL_SIGMAS = to_device([0.04, 0.04, 0.07, 0.1])


class LandmarkNetwork(nn.Module):
    """Outputs five values a point and five class logits.

    The values are x, y and depth in crop sides from the centre, the log of the expected error, and
    the logit of occlusion. The classes are a face at 0 to 3 clockwise quarter turns, and no face.
    """

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_points", torch.zeros(68, 3))
        self.body = nn.Sequential(
            build_convolution(1, 32, 6, 4), build_convolution(32, 32),
            build_convolution(32, 64, stride=2), ResidualBlock(64),
            build_convolution(64, 128, stride=2), ResidualBlock(128),
            build_convolution(128, 160, stride=2), nn.Flatten(),
            nn.Linear(160 * 9, 384, bias=False), nn.BatchNorm1d(384), nn.ReLU(),
        )  # fmt: skip
        self.head = nn.Linear(384, 69 * 5)
        nn.init.zeros_(self.head.weight)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        centre = pixels[:, :, 20:76, 20:76]
        level = centre.mean((2, 3), keepdim=True)
        pixels = (pixels - level) / ((centre - level).abs().mean((2, 3), keepdim=True) + 2)
        with enable_mixed_precision(pixels):
            features = self.body(pixels.clamp(-5, 5))
        outputs = self.head(features.float()).reshape(-1, 69, 5)
        values = outputs[:, 1:]
        points = self.mean_points + 0.03 * values[..., :3]
        return torch.cat([points, values[..., 3:4] * 0.3 - 4, values[..., 4:]], 2), outputs[:, 0]


class HardNegativePool:
    """Regions of the scenes that hold no face. Those that score higher are sampled more often."""

    def __init__(self, scenes: SceneSampler, size: int) -> None:
        self._scenes = scenes
        self._indices, self._rois = self._sample_regions(size)
        self._scores = torch.where(scenes.contains_face(self._indices, self._rois), 0, 0.002)

    def _sample_regions(self, count: int) -> tuple[Tensor, Tensor]:
        usable_indices = self._scenes.usable_indices
        indices = usable_indices[sample_integers(len(usable_indices), count)]
        return indices, self._scenes.sample_rois(indices, 18, 420)

    def sample_crops(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The pool's rows, their pixels, and the masks of the pixels inside the photos."""
        rows = sample_weighted(self._scores.cumsum(0), count)
        rois = perturb_rois(self._rois[rows], sample_normal(1, count, 4) * _POOL_SIGMAS)
        transforms = build_transforms(rois, sample_signs(count))
        return rows, *self._scenes.crop(self._indices[rows], transforms, CROP_PX)

    def update_scores(self, rows: Tensor, class_logits: Tensor) -> None:
        self._scores[rows] = torch.lerp(self._scores[rows], _to_pool_scores(class_logits), 0.35)

    @torch.no_grad()
    def mine(self, network: LandmarkNetwork, count: int) -> None:
        """Score new regions, refine the best as the tracker would, and replace the easiest rows."""
        indices, rois = self._sample_regions(count)
        neighbours = sample_weighted(self._scores.cumsum(0), count // 4)
        indices[: count // 4] = self._indices[neighbours]
        noise = 3 * sample_normal(1, count // 4, 4) * _POOL_SIGMAS
        rois[: count // 4] = perturb_rois(self._rois[neighbours], noise)
        network.eval()
        for kept_count in (count // 8, count // 16):
            transforms = build_transforms(rois)
            crops, is_inside = self._scenes.crop(indices, transforms, CROP_PX)
            values, class_logits = network(torch.where(is_inside, crops, 64))
            is_valid = ~self._scenes.contains_face(indices, rois) & (rois[:, 2] > 14)
            scores, top_indices = (_to_pool_scores(class_logits) * is_valid).topk(kept_count)
            rows = self._scores.topk(kept_count, largest=False).indices
            self._indices[rows], self._rois[rows], self._scores[rows] = (
                indices[top_indices],
                rois[top_indices],
                scores,
            )
            points_2d = apply_transforms(transforms[top_indices], values[top_indices, :, :2])
            depth = values[top_indices, :, 2:3] * rois[top_indices, 2, None, None]
            indices, rois = indices[top_indices], compute_rois(torch.cat([points_2d, depth], 2))
        network.train()


def _to_pool_scores(class_logits: Tensor) -> Tensor:
    """Capped, because the highest scores are often faces that the teachers missed."""
    probabilities = class_logits.detach().softmax(1)
    scores = probabilities[:, 0] + 0.3 * probabilities[:, 1:_NO_FACE].sum(1)
    return torch.where(scores > 0.995, 0.02, scores.clamp(0.002, 0.4))


def sample_batch(
    batches: FaceBatches, pool: HardNegativePool, counts: list[int]
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Crops, points, occlusion labels (NaN if unknown), classes (-1 if ambiguous) and pool rows."""
    upright_count, rotated_count, part_count, scene_count = counts
    tile_count = sum(counts[:3])
    indices = batches.sample_indices(sum(counts))
    roi_noise = batches.sample_roi_noise(sum(counts), 0.35)
    classes = torch.full((sum(counts),), _NO_FACE, device=DEVICE)
    classes[:upright_count] = 0
    rotated_rows = slice(upright_count, upright_count + rotated_count)
    quarter_turns = 1 + sample_integers(3, rotated_count)
    roi_noise[rotated_rows] = batches.sample_roi_noise(rotated_count, 1.0)
    roi_noise[rotated_rows, 3] = (
        sample_uniform(-0.62, 0.62, rotated_count) + quarter_turns * math.pi / 2
    )
    part_rows = slice(rotated_rows.stop, tile_count)
    roi_noise[part_rows] = sample_normal(0.19, part_count, 4)
    roi_noise[part_rows, 2] = sample_uniform(-1.6, -0.9, part_count)
    gray, opacity, points = batches.crop_faces(indices, roi_noise, CROP_PX)
    # Mirroring reverses the direction of a rotation, so the class is read from the points.
    classes[rotated_rows] = (
        compute_rois(points[rotated_rows])[:, 3] / (math.pi / 2)
    ).round().long() % 4

    # Some scene regions keep a face tile's opacity, so that a seam is no evidence of a face.
    rows, gray[tile_count:], scene_is_inside = pool.sample_crops(scene_count)
    opacity[tile_count:] = torch.where(
        sample_flags(0.15, scene_count, 1, 1, 1), opacity[tile_count:], 1
    )
    is_inside = torch.ones_like(gray, dtype=torch.bool)
    is_inside[tile_count:] = scene_is_inside
    crops, occlusion = batches.augment_crops(gray, opacity, points, is_inside, rate=1.0)

    occluded_fraction = occlusion[:, INNER].mean(1)
    classes = torch.where((occluded_fraction > 0.7) & (classes != _NO_FACE), -1, classes)
    classes = torch.where(occluded_fraction > 0.9, _NO_FACE, classes)
    labels = occlusion.clone()
    labels[:, EYES] = torch.maximum(occlusion[:, EYES], batches.sunglasses[indices, None])
    return crops, points, labels, classes, rows


def main() -> None:
    arguments = parse_training_arguments(__doc__, 40_000)
    batches = FaceBatches(arguments.work_directory, KIND_FRACTIONS)
    pool = HardNegativePool(batches.scenes, round(_POOL_SIZE * arguments.batch_scale))
    counts = [round(count * arguments.batch_scale) for count in _SAMPLE_COUNTS]
    network = LandmarkNetwork()
    network.mean_points = sample_batch(batches, pool, counts)[1][: counts[0]].mean(0)
    optimizers = build_optimizers(network)

    def compute_losses(step: int) -> dict[str, Tensor]:
        if step % _MINING_INTERVAL == 0:
            pool.mine(network, round(_MINING_COUNT * arguments.batch_scale))
        crops, points, occlusion, classes, rows = sample_batch(batches, pool, counts)
        values, class_logits = network(crops)
        pool.update_scores(rows, class_logits[-len(rows) :])
        values, points, occlusion = values[: counts[0]], points[: counts[0]], occlusion[: counts[0]]
        is_known, occlusion = occlusion.isfinite(), occlusion.nan_to_num()
        distances, log_error = (
            (values[..., :2].detach() - points[..., :2]).norm(dim=2),
            values[..., 3],
        )
        return compute_point_losses(values[..., :3], points, occlusion) | {
            "error": 0.3 * (distances * torch.exp(-log_error) + log_error + 4).mean(),
            "occlusion": 4
            * functional.binary_cross_entropy_with_logits(
                values[..., 4], occlusion, is_known.float()
            ),
            "class": 4 * functional.cross_entropy(class_logits, classes, ignore_index=-1),
        }

    train_network(
        network, optimizers, compute_losses, arguments, arguments.work_directory / "landmarks.pt"
    )


if __name__ == "__main__":
    main()
