"""Train the proposal network: python -m tools.train.proposals WORK. Writes WORK/proposals.pt."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streamface.detection.geometry import (
    LARGEST_SIDE_PX,
    SMALLEST_SIDE_PX,
    STRIDE_PX,
    TYPICAL_SIDE_PX,
)
from tools.train.camera import degrade_crops
from tools.train.face_batches import FaceBatches
from tools.train.image_archive import load_labels
from tools.train.landmarks import KIND_FRACTIONS
from tools.train.loop import (
    ResidualBlock,
    build_convolution,
    build_optimizers,
    enable_mixed_precision,
    parse_training_arguments,
    train_network,
)
from tools.train.samplers import compute_rois, sample_signs
from tools.train.tensors import (
    DEVICE,
    apply_transforms,
    build_transforms,
    expand_values,
    get_coordinates,
    invert_transforms,
    sample_flags,
    sample_integers,
    sample_log_uniform,
    sample_normal,
    sample_uniform,
    to_device,
    warp_images,
)

_PATCH_PX, _BATCH_SIZE = 96, 384
_PASTED_PER_PATCH = 3
_PASTE_PX = 64


class ProposalNetwork(nn.Module):
    """Outputs per cell: a face logit, x and y offsets, a log side, and the roll's cos and sin."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_convolution(1, 32, 8, 4), build_convolution(32, 32, stride=2),
            ResidualBlock(32), build_convolution(32, 64, 1),
        )  # fmt: skip
        self.head = nn.Conv2d(64, 6, 1)
        self.head.bias.data[0] = -4

    def forward(self, pixels: Tensor) -> Tensor:
        with enable_mixed_precision(pixels):
            features = self.body(pixels)
        return self.head(features.float())


def _apply_box_filter(images: Tensor) -> Tensor:
    for size, padding in [((1, 15), (0, 7)), ((15, 1), (7, 0))]:
        images = functional.avg_pool2d(images, size, 1, padding)
    return images


def _normalize_contrast(patches: Tensor, is_inside: Tensor) -> Tensor:
    """The detector's local contrast normalisation, with zero outside the image."""
    weights = is_inside / (_apply_box_filter(is_inside) + 1e-6)
    detail = (patches - _apply_box_filter(patches * is_inside) * weights) * is_inside
    return detail / (_apply_box_filter(detail.abs()) * weights + 2)


def _sample_rolls(count: int, any_roll_probability: float) -> Tensor:
    sigma = torch.where(sample_flags(0.7, count), 0.15, 0.45)
    any_roll = sample_uniform(-math.pi, math.pi, count)
    return torch.where(
        sample_flags(any_roll_probability, count), any_roll, sample_normal(1, count) * sigma
    )


class PatchBatches:
    """Patches of scenes, with pasted tiles. A face is a row of x, y, side, roll and a flag.

    Positions are pixels from the patch's corner. The flag is 0 for a face that is not scored.
    """

    def __init__(self, work_directory: Path) -> None:
        self.face_batches = FaceBatches(work_directory, KIND_FRACTIONS)
        self._scenes, tiles = self.face_batches.scenes, self.face_batches.tiles
        scenes, crops = (
            load_labels(work_directory / f"{name}.npz") for name in ("scenes", "crops")
        )
        faces = np.zeros((len(scenes["box"]), 5), np.float32)
        faces[:, :3] = scenes["box"] * [1, 1, 1.3]
        rows = np.flatnonzero((crops["box_index"] >= 0) & tiles.is_labelled[: len(crops["scale"])])
        rois, scale = tiles.rois.cpu().numpy()[rows], crops["scale"][rows, None]
        columns = (rois[:, :2] - crops["shift"][rows]) / scale, rois[:, 2:3] / scale, rois[:, 3:]
        faces[crops["box_index"][rows]] = np.hstack([*columns, np.ones_like(scale)])
        self._scene_faces = self._scenes.group_by_scene(faces)
        is_anchor = (faces[:, 4] > 0) & np.isin(
            scenes["box_scene"], self._scenes.usable_indices.cpu()
        )
        self._anchors = to_device(faces[is_anchor])
        self._anchor_scenes = to_device(scenes["box_scene"][is_anchor], torch.long)

    def _sample_scenes(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Half of the patches are near a labelled face, at a scale that the network must detect."""
        usable_indices, anchored_count = self._scenes.usable_indices, count // 2
        indices = usable_indices[sample_integers(len(usable_indices), count)]
        rois = self._scenes.sample_rois(indices, 0.8 * _PATCH_PX, 5 * _PATCH_PX)
        rois[:, :2] = torch.lerp(rois[:, :2], self._scenes.sizes[indices] / 2, rois[:, 2:3] / 500)
        anchors = sample_integers(len(self._anchors), anchored_count)
        indices[:anchored_count], faces = self._anchor_scenes[anchors], self._anchors[anchors]
        rois[:anchored_count, 2] = (
            _PATCH_PX * faces[:, 2] / sample_log_uniform(13, 36, anchored_count)
        )
        rois[:anchored_count, :2] = faces[:, :2] + rois[:anchored_count, 2:3] * sample_uniform(
            -0.5, 0.5, anchored_count, 2
        )
        rois[:, 3] = _sample_rolls(count, 0.25)
        signs = sample_signs(count)
        transforms = build_transforms(rois, signs)
        patches, is_inside = self._scenes.crop(indices, transforms, _PATCH_PX)
        faces = self._scene_faces[indices]
        faces[..., :2] = (
            apply_transforms(invert_transforms(transforms), faces[..., :2]) + 0.5
        ) * _PATCH_PX
        faces[..., 2] *= _PATCH_PX / rois[:, 2:3]
        faces[..., 3] = (faces[..., 3] - rois[:, 3:]) * signs[:, None]
        return patches, is_inside, faces

    def _paste_tiles(self, patches: Tensor, faces: Tensor) -> tuple[Tensor, Tensor]:
        """Paste one tile into some patches. A third show no face, so that seams are no evidence."""
        count, batches = len(patches), self.face_batches
        roi_noise = torch.zeros(count, 4, device=DEVICE)
        roi_noise[:, 2] = math.log(1.4)
        gray, opacity, points = batches.crop_faces(
            batches.sample_indices(count), roi_noise, 2 * _PASTE_PX
        )
        gray, opacity = (functional.avg_pool2d(plane, 2) for plane in (gray, opacity))
        is_face = sample_flags(0.7, count)
        gray = torch.where(
            expand_values(is_face), gray, self._scenes.sample_backgrounds(count, _PASTE_PX)
        )
        occlusion_mask = batches.occluders.occlude(gray, points, rate=0.7)
        is_clear = occlusion_mask[..., 20:44, 22:42].mean((1, 2, 3)) < 0.6
        x, y = get_coordinates(_PASTE_PX)
        fade = (0.5 - torch.maximum(x.abs(), y.abs())) * sample_uniform(6, 30, count, 1, 1, 1)
        layer = torch.cat([gray, (opacity + occlusion_mask).clamp(max=1) * fade.clamp(max=1)], 1)

        centre = sample_uniform(-2, _PATCH_PX + 2, count, 2)
        side, roll_rad = sample_log_uniform(13, 36, count), _sample_rolls(count, 0.25)
        distances = (faces[..., :2] - centre[:, None]).norm(dim=2)
        is_free = distances > 0.6 * side[:, None] + 0.4 * faces[..., 2]
        is_pasted = (is_free | (faces[..., 2] == 0)).all(1) & sample_flags(0.6, count)
        placement = torch.cat(
            [centre / _PATCH_PX - 0.5, 1.4 * side[:, None] / _PATCH_PX, roll_rad[:, None]], 1
        )
        transforms = invert_transforms(build_transforms(placement)) * _PASTE_PX
        transforms[:, :, 2] += (_PASTE_PX - 1) / 2
        gray, opacity = functional.avg_pool2d(
            warp_images(layer, transforms, 2 * _PATCH_PX), 2
        ).split(1, 1)
        patches = torch.lerp(patches, gray, opacity * expand_values(is_pasted))
        roll_rad = roll_rad + compute_rois(points)[:, 3]
        pasted_face = torch.cat(
            [centre, torch.stack([side * (is_pasted & is_face), roll_rad, is_clear], 1)], 1
        )
        return patches, torch.cat([faces, pasted_face[:, None]], 1)

    def _mask_image_borders(self, is_inside: Tensor, faces: Tensor) -> Tensor:
        """End some of the images at a rectangle that frames a face tightly, or cuts it."""
        count = len(faces)
        is_in_patch = ((faces[..., :2] - _PATCH_PX / 2).abs() < 0.45 * _PATCH_PX).all(2)
        priority = is_in_patch * faces[..., 4] * (faces[..., 2] > 12) + sample_uniform(
            0, 0.5, *faces.shape[:2]
        )
        face = faces[torch.arange(count, device=DEVICE), priority.argmax(1)]
        has_face = priority.amax(1, keepdim=True) > 1
        centre = torch.where(has_face, face[:, :2], sample_uniform(20, 76, count, 2))
        side = torch.where(has_face, face[:, 2:3], 24)
        margins = torch.where(
            sample_flags(0.6, count, 1),
            sample_uniform(0.24, 0.55, count, 1) + sample_normal(0.05, count, 4),
            torch.where(sample_flags(0.35, count, 4), sample_uniform(0, 0.4, count, 4), 99),
        )
        margins = torch.where(sample_flags(0.14, count, 1), margins, 99) * side
        left, top, right, bottom = margins[..., None, None].split(1, 1)
        x, y = get_coordinates(_PATCH_PX)
        x = (x + 0.5) * _PATCH_PX - expand_values(centre[:, 0])
        y = (y + 0.5) * _PATCH_PX - expand_values(centre[:, 1])
        return is_inside & (x > -left) & (x < right) & (y > -top) & (y < bottom)

    def sample_batch(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The network's inputs, each cell's class (1 face, 0 none, -1 unscored) and its targets."""
        patches, is_inside, faces = self._sample_scenes(count)
        for _ in range(_PASTED_PER_PATCH):
            patches, faces = self._paste_tiles(patches, faces)
        is_inside = self._mask_image_borders(is_inside, faces).float()
        inputs = _normalize_contrast(degrade_crops(patches), is_inside)

        visible_fraction = functional.grid_sample(
            functional.avg_pool2d(is_inside, 9, 1, 4), faces[:, None, :, :2] * 2 / _PATCH_PX - 1,
            align_corners=False,
        )[:, 0, 0]  # fmt: skip
        faces[..., 4] *= visible_fraction > 0.3
        steps = torch.arange(2, _PATCH_PX, STRIDE_PX, device=DEVICE)
        cells = torch.cartesian_prod(steps, steps).flip(1)
        distances = (faces[:, None, :, :2] - cells[:, None]).norm(dim=3)
        is_relevant = (faces[..., 2] > 6) & (faces[..., 2] < 1.8 * LARGEST_SIDE_PX)
        distance, nearest_indices = torch.where(is_relevant[:, None], distances, 999).min(2)
        face = faces.gather(1, nearest_indices[..., None].expand(-1, -1, 5))
        side, roll_rad, is_scored = face[..., 2:].unbind(2)
        is_in_range = (side > SMALLEST_SIDE_PX - 1) & (side < LARGEST_SIDE_PX + 2) & (is_scored > 0)
        classes = -(distance < (0.4 * side).clamp(min=10)).float()
        classes = torch.where(is_in_range & (distance < (0.22 * side).clamp(min=5.7)), 1, classes)
        targets = [
            *((face[..., :2] - cells) / STRIDE_PX).unbind(2),
            (side.clamp(min=1) / TYPICAL_SIDE_PX).log(),
            roll_rad.cos(),
            roll_rad.sin(),
        ]
        return inputs, classes, torch.stack(targets, 1)


def _compute_losses(outputs: Tensor, classes: Tensor, targets: Tensor) -> dict[str, Tensor]:
    outputs, is_face = outputs.flatten(2), (classes == 1).float()
    entropy = functional.binary_cross_entropy_with_logits(outputs[:, 0], is_face, reduction="none")
    errors = (outputs[:, 1:] - targets).abs()
    errors = 0.4 * errors.sum(1) + 0.8 * errors[:, 2]
    face_count = is_face.sum().clamp(min=1)
    return {
        "face": (entropy * (classes >= 0) * (1 + is_face)).sum() / face_count,
        "roi": (errors * is_face).sum() / face_count,
    }


def main() -> None:
    arguments = parse_training_arguments(__doc__, 30_000)
    batches = PatchBatches(arguments.work_directory)
    network = ProposalNetwork()
    optimizers = build_optimizers(network)

    def compute_losses(_step: int) -> dict[str, Tensor]:
        inputs, classes, targets = batches.sample_batch(round(_BATCH_SIZE * arguments.batch_scale))
        return _compute_losses(network(inputs), classes, targets)

    train_network(
        network, optimizers, compute_losses, arguments, arguments.work_directory / "proposals.pt"
    )


if __name__ == "__main__":
    main()
