"""Train the shipped coarse-pose model: python -m tools.train.coarse_pose WORK FACES.npz.

Reads WORK/scenes.npz, and the faces of `tools.train.view_labels`. Photos are split into training,
calibration and test sets. Needs YuNet: `streamface models fetch`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from sklearn.neural_network import MLPClassifier

from streamface.imaging.box_crop import Box
from streamface.sparse.face_verifier import FaceVerifier
from streamface.sparse.view_features import compute_edge_map, crop_face
from streamface.sparse.views import MODEL_PATH, ViewModel, create_augmented_crop
from tools.train.geometry import TILE_PX
from tools.train.image_archive import load_images, load_labels
from tools.train.tiles import PHOTO
from tools.train.view_negatives import generate_negative_boxes, generate_noise_image

TRAINING, CALIBRATION, TEST = range(3)
YAW_RANGES_DEG = {0: (0, 12), 45: (30, 50), 90: (62, 110)}
MAX_PITCH_DEG = 35
CROPS_PER_VIEW, TEST_CROPS_PER_VIEW = 6000, 600
VERIFIER_FACE_COUNTS = {TRAINING: 32_000, CALIBRATION: 3000, TEST: 3000}
YUNET_BOX_FRACTION = 0.3
REJECTED_FACE_FRACTION = 0.02
_HIDDEN_UNIT_COUNT = 128
_NOISE_IMAGE_COUNT = 3000
# In grey levels. After augmentation, a face with less contrast is indistinguishable from noise.
_MIN_CONTRAST = 9


def assign_splits(source_indices: np.ndarray) -> np.ndarray:
    """Return the split of each photo: 80% training, 10% calibration and 10% test."""
    return np.maximum(source_indices % 10 - 7, TRAINING)


def _compute_contrast(gray: np.ndarray, box: Box) -> float:
    crop = crop_face(gray, box)
    return float((crop - cv2.GaussianBlur(crop, (0, 0), 3))[3:-3, 3:-3].std())


def load_faces(path: Path) -> dict[str, np.ndarray]:
    """Load the faces, and estimate missing angles and landmark boxes from those that have them."""
    faces = dict(np.load(path))
    angles, teacher_angles = faces["angles"], faces["teacher_angles"]
    landmark_boxes, yunet_boxes = faces["landmark_box"], faces["yunet_box"]
    is_missing = np.isnan(angles[:, 0])
    has_both = ~is_missing & np.isfinite(teacher_angles[:, 0])
    # The teacher underestimates large yaws, so its quantiles are mapped to those of the labels.
    quantiles = [np.sort(abs(values[has_both, 0])) for values in (teacher_angles, angles)]
    yaw, pitch = teacher_angles[is_missing].T
    angles[is_missing, 0] = np.sign(yaw) * np.interp(abs(yaw), *quantiles)
    angles[is_missing, 1] = pitch + np.median((angles - teacher_angles)[has_both, 1])

    # The landmark box is regressed on the yaw and YuNet's width, in units of YuNet's height.
    heights = yunet_boxes[:, 3:]
    design = np.hstack([np.vander(angles[:, 0] / 90, 5), yunet_boxes[:, 2:3] / heights])
    offsets = (landmark_boxes - yunet_boxes) / heights
    is_known = np.isfinite(offsets[:, 0])
    coefficients = np.linalg.lstsq(design[is_known], offsets[is_known])[0]
    landmark_boxes[is_missing] = (yunet_boxes + design @ coefficients * heights)[is_missing]
    faces["split"] = assign_splits(faces["source_index"])
    contrasts = map(_compute_contrast, faces["tile"][:, 0], landmark_boxes, strict=True)
    is_usable = np.fromiter(contrasts, float) > _MIN_CONTRAST
    print(f"{is_usable.sum()} of {len(is_usable)} faces have enough contrast")
    return {name: values[is_usable] for name, values in faces.items()}


class AugmentedCropSampler:
    """Draws augmented crops. Transparent parts of a tile are filled from a random scene."""

    def __init__(
        self, faces: dict[str, np.ndarray], scenes: list[np.ndarray], rng: np.random.Generator
    ) -> None:
        self._faces, self._rng = faces, rng
        self._backgrounds = [cv2.resize(scene, (TILE_PX, TILE_PX)) for scene in scenes[::5]]

    def sample_face(self, index: int) -> tuple[np.ndarray, Box]:
        gray, alpha = self._faces["tile"][index]
        background = self._backgrounds[self._rng.integers(len(self._backgrounds))]
        box = self._faces["yunet_box"][index]
        if np.isnan(box[0]) or self._rng.random() > YUNET_BOX_FRACTION:
            box = self._faces["landmark_box"][index]
        return np.where(alpha > 127, gray, background), tuple(box)

    def sample_views(self, split: int, count: int) -> tuple[list[np.ndarray], list[int]]:
        """Return `count` crops per view, half of them mirrored, and their views."""
        yaw, pitch = self._faces["angles"].T
        is_usable = (self._faces["split"] == split) & (abs(pitch) < MAX_PITCH_DEG)
        crops, views = [], []
        for view, (low, high) in YAW_RANGES_DEG.items():
            indices = np.flatnonzero(is_usable & (low <= abs(yaw)) & (abs(yaw) < high))
            if split != TRAINING:
                indices = indices[self._faces["kind"][indices] == PHOTO]
            print(
                f"Split {split}, view {view}: {np.bincount(self._faces['kind'][indices])} by kind"
            )
            for index in self._rng.choice(indices, count if view else count // 2):
                crop = create_augmented_crop(*self.sample_face(index), self._rng)
                signed_view = view if yaw[index] > 0 else -view
                crops += [crop, np.ascontiguousarray(crop[:, ::-1])]
                views += [signed_view, -signed_view]
        return crops, views

    def sample_verifier_faces(self, split: int) -> np.ndarray:
        """Return feature maps of faces in any pose. Only training uses synthetic faces."""
        is_usable = self._faces["split"] == split
        if split != TRAINING:
            is_usable &= self._faces["kind"] == PHOTO
        indices = self._rng.choice(np.flatnonzero(is_usable), VERIFIER_FACE_COUNTS[split])
        return np.array([self.compute_degraded_map(*self.sample_face(index)) for index in indices])

    def compute_degraded_map(self, gray: np.ndarray, box: Box) -> np.ndarray:
        """Return the feature map of an augmented crop, sometimes smaller or noisier still."""
        crop = create_augmented_crop(gray, box, self._rng)
        if self._rng.random() < 0.15:
            downscaled_crop = cv2.resize(
                crop, [self._rng.integers(9, 18)] * 2, interpolation=cv2.INTER_AREA
            )
            crop = cv2.resize(downscaled_crop, crop.shape)
        elif self._rng.random() < 0.2:
            noise_std = self._rng.uniform(0, 0.6) * crop.std()
            crop += self._rng.normal(0, noise_std, crop.shape)
        return compute_edge_map(cv2.flip(crop, 1) if self._rng.random() < 0.5 else crop)


def train_verifier(
    face_maps: np.ndarray, negative_maps: np.ndarray, calibration_face_maps: np.ndarray
) -> FaceVerifier:
    """The threshold rejects `REJECTED_FACE_FRACTION` of `calibration_face_maps`."""
    features = np.concatenate([face_maps, negative_maps]).reshape(-1, face_maps[0].size)
    mean, std = features.mean(0), features.std()
    network = MLPClassifier(
        [_HIDDEN_UNIT_COUNT], alpha=0.02, batch_size=256, early_stopping=True, n_iter_no_change=2
    ).set_params(random_state=0)
    network.fit((features - mean) / std, np.arange(len(features)) < len(face_maps))
    # Rounded to the stored precision first, as the biases must cancel the weights' sum exactly.
    weights = (network.coefs_[0] / std).astype(np.float16).astype(np.float32)
    biases = network.intercepts_[0] - mean @ weights
    verifier = FaceVerifier(weights, biases, network.coefs_[1][:, 0], np.zeros(()))
    scores = verifier.compute_scores(calibration_face_maps)
    return replace(verifier, threshold=np.array(np.quantile(scores, REJECTED_FACE_FRACTION)))


def main(work_directory: Path, faces_path: Path) -> None:
    cv2.setNumThreads(1)
    rng, scenes_path = np.random.default_rng(0), work_directory / "scenes.npz"
    scenes = load_images(scenes_path)
    sampler = AugmentedCropSampler(load_faces(faces_path), scenes, rng)
    model = ViewModel.train(*sampler.sample_views(TRAINING, CROPS_PER_VIEW), rng)

    negatives = list(generate_negative_boxes(load_labels(scenes_path), scenes, rng))
    negative_maps = np.array(
        [sampler.compute_degraded_map(scenes[index], box) for index, box, _ in negatives]
    )
    negative_splits = assign_splits(np.array([index for index, _, _ in negatives]))
    noise_maps = [
        sampler.compute_degraded_map(*generate_noise_image(rng)) for _ in range(_NOISE_IMAGE_COUNT)
    ]
    verifier = train_verifier(
        sampler.sample_verifier_faces(TRAINING),
        np.concatenate([negative_maps[negative_splits != TEST], noise_maps]),
        sampler.sample_verifier_faces(CALIBRATION),
    )
    replace(model, verifier=verifier).save(MODEL_PATH)

    model = ViewModel.load()
    assert model.verifier is not None
    crops, views = sampler.sample_views(TEST, TEST_CROPS_PER_VIEW)
    view_maps = np.array([compute_edge_map(crop) for crop in crops])
    for name, classifier in (("ASRC", model.asrc), ("DLSR", model.dlsr)):
        predicted_views = np.take(
            model.views, classifier.compute_residuals(view_maps).argmin(axis=1)
        )
        print(f"{name} agrees with {np.mean(predicted_views == views):.1%} of the test labels")
    is_animal = np.array([is_animal for _, _, is_animal in negatives])
    for name, feature_maps in {
        "faces": sampler.sample_verifier_faces(TEST),
        "random boxes": negative_maps[(negative_splits == TEST) & ~is_animal],
        "YuNet's boxes on animals": negative_maps[(negative_splits == TEST) & is_animal],
    }.items():
        rejected_fraction = 1 - model.verifier.verify_faces(feature_maps).mean()
        print(f"Rejected {rejected_fraction:.1%} of {len(feature_maps)} test crops of {name}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
