"""Classifies the coarse view of a face from its bounding box alone."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from streamface.imaging.box_crop import Box, crop_box
from streamface.models.files import WEIGHTS_DIRECTORY, load_model, save_model
from streamface.sparse.asrc import Asrc, train_asrc
from streamface.sparse.dlsr import Dlsr, train_dlsr
from streamface.sparse.face_verifier import FaceVerifier
from streamface.sparse.view_features import compute_edge_map, crop_face

MODEL_PATH = WEIGHTS_DIRECTORY / "coarse_pose.npz"
KIND, VERSION = "coarse-pose", 1
_COMPONENT_CLASSES: dict[str, type] = {"asrc": Asrc, "dlsr": Dlsr, "verifier": FaceVerifier}


@dataclass(frozen=True)
class ViewModel:
    """An ASRC and a DLSR model of the same `views`, which are all integers or all strings."""

    views: list[int] | list[str]
    asrc: Asrc
    dlsr: Dlsr
    verifier: FaceVerifier | None = None
    """Optional in the file. `train` has no negative samples, so it creates none."""

    def classify(
        self, gray: np.ndarray, boxes: Sequence[Box], method: Literal["asrc", "dlsr"] = "asrc"
    ) -> list[int | str | None]:
        """Return the view of each box, or None where `verifier` finds no face."""
        if not boxes:
            return []
        feature_maps = np.array([compute_edge_map(crop_face(gray, box)) for box in boxes])
        labels = getattr(self, method).compute_residuals(feature_maps).argmin(axis=1)
        is_face = self.verifier.verify_faces(feature_maps) if self.verifier else [True] * len(boxes)
        return [self.views[label] if is_face[index] else None for index, label in enumerate(labels)]

    @classmethod
    def train(
        cls,
        crops: Sequence[np.ndarray],
        views: Sequence[int] | Sequence[str],
        rng: np.random.Generator,
    ) -> ViewModel:
        """Train on `crops` from `crop_face` or `create_augmented_crop`, labelled by `views`."""
        feature_maps = np.array([compute_edge_map(crop) for crop in crops])
        unique_views, labels = np.unique(views, return_inverse=True)
        return cls(
            unique_views.tolist(),
            train_asrc(feature_maps, labels, rng),
            train_dlsr(feature_maps, labels, rng),
        )

    def save(self, path: str | Path) -> None:
        arrays = {"views": np.array(self.views)}
        for name in _COMPONENT_CLASSES:
            if (component := getattr(self, name)) is None:
                continue
            for field in fields(component):
                array = getattr(component, field.name)
                stored_array = array.astype(np.float16) if array.dtype.kind == "f" else array
                arrays[f"{name}_{field.name}"] = stored_array
        save_model(path, KIND, VERSION, arrays)

    @classmethod
    def load(cls, path: str | Path = MODEL_PATH) -> ViewModel:
        arrays = {
            name: array.astype(np.float32) if array.dtype.kind == "f" else array
            for name, array in load_model(path, KIND, VERSION).items()
        }
        components = {
            name: component_class(
                *(arrays[f"{name}_{field.name}"] for field in fields(component_class))
            )
            for name, component_class in _COMPONENT_CLASSES.items()
            if name != "verifier" or "verifier_threshold" in arrays
        }
        return cls(arrays["views"].tolist(), **components)


def create_augmented_crop(gray: np.ndarray, box: Box, rng: np.random.Generator) -> np.ndarray:
    """Return a training crop with random downscaling, rotation, gain, noise and box jitter."""
    x, y, width, height = box
    face_px = int(np.exp(rng.uniform(np.log(16), np.log(48))))
    side_px, size = max(width, height), (2 * face_px, 2 * face_px)
    downscaled_crop = crop_box(
        gray, (x + width / 2 - side_px, y + height / 2 - side_px, 2 * side_px, 2 * side_px), size
    )
    centre_px = face_px - 0.5
    rotation = cv2.getRotationMatrix2D((centre_px, centre_px), rng.normal(0, 7), 1)
    downscaled_crop = cv2.warpAffine(
        downscaled_crop, rotation, size, borderMode=cv2.BORDER_REPLICATE
    )
    downscaled_crop = downscaled_crop * rng.uniform(0.4, 1) + rng.uniform(
        0, 5
    ) * rng.standard_normal(size)
    box_size = np.array([width, height]) * face_px / side_px * np.exp(rng.normal(0, 0.08))
    left, top = centre_px - box_size / 2 + rng.normal(0, 0.05 * face_px, 2)
    return crop_face(downscaled_crop.astype(np.float32), (left, top, box_size[0], box_size[1]))
