"""Train the shipped DL-IN dictionaries: python -m tools.train.illumination DATA WORK.

Reads the photos in DATA, WORK/crops.npz and WORK/mesh_labels.npz. The training pairs are evenly lit
frontal portraits, relit by `tools.train.relighting`.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from streamface.illumination.model import MODEL_PATH, Dictionaries, load_dictionaries
from streamface.illumination.normalizer import estimate_correction_strength
from streamface.illumination.patches import apply_gaussian_blur
from streamface.illumination.training import LightingPair, train_dictionaries
from tools.illumination_filters import normalize_images
from tools.train import relighting
from tools.train.crops import FAIRFACE, PORTRAITS, list_portraits
from tools.train.geometry import fit_rotation
from tools.train.image_archive import load_labels
from tools.train.relief import load_skin_mesh

PORTRAIT_COUNTS = {PORTRAITS: 900, FAIRFACE: 900}
HELD_OUT_COUNT = 100
LIGHTS_PER_PORTRAIT = 3
FACE_COUNT = 5000
_MAX_OFF_AXIS_DEG = 16
_MAX_ASYMMETRY = 0.2
_MIN_DETAIL = 0.03
# Sunglasses and overhead light darken the eyes relative to the cheeks. The limit is a log ratio.
_EYE_REGION, _CHEEK_REGION, _MAX_EYE_DARKNESS = np.s_[20:34, 10:74], np.s_[40:54, 10:74], 0.33

type AlignedPortrait = tuple[np.ndarray, np.ndarray]


def _is_usable_as_albedo(crop: np.ndarray) -> bool:
    """Return whether `crop` is evenly lit and in focus."""
    log_image = np.log(crop + np.float32(4))
    smoothed_image = apply_gaussian_blur(log_image, 4)
    return bool(
        estimate_correction_strength(crop) == 0
        and np.std(smoothed_image - smoothed_image[:, ::-1]) < _MAX_ASYMMETRY
        and log_image[_CHEEK_REGION].mean() - log_image[_EYE_REGION].mean() < _MAX_EYE_DARKNESS
        and np.std(log_image - apply_gaussian_blur(log_image, 1)) > _MIN_DETAIL
    )


def _read_portraits(
    data_directory: Path, work_directory: Path, dataset: int
) -> Iterator[AlignedPortrait]:
    """Yield the usable frontal portraits of `dataset`, those with closed lips first."""
    crops, paths = load_labels(work_directory / "crops.npz"), list_portraits(data_directory)
    points = np.load(work_directory / "mesh_labels.npz")["points"].astype(float)
    indices = np.flatnonzero(np.isfinite(points[:, 0, 0]) & (crops["dataset"] == dataset))
    vertices, _, landmark_vertices = load_skin_mesh()
    rotations = fit_rotation(vertices[landmark_vertices], points[indices])
    indices = indices[rotations[:, 2, 2] > np.cos(np.radians(_MAX_OFF_AXIS_DEG))]
    # Most portraits show a smile, which the model would otherwise synthesise in a dark mouth.
    for index in indices[np.argsort(points[indices, 66, 1] - points[indices, 62, 1])]:
        gray = cv2.imread(str(paths[crops["mesh_index"][index]]), cv2.IMREAD_GRAYSCALE)
        photo_points = (points[index] - [*crops["shift"][index], 0]) / crops["scale"][index]
        crop, crop_points = relighting.align_portrait(gray, photo_points)
        if _is_usable_as_albedo(crop):
            yield crop, crop_points


def generate_pairs(
    data_directory: Path, work_directory: Path, rng: np.random.Generator
) -> list[LightingPair]:
    """Return `LIGHTS_PER_PORTRAIT` consecutive pairs for each portrait, in random order."""
    portraits: list[AlignedPortrait] = []
    for dataset, count in PORTRAIT_COUNTS.items():
        portraits += islice(_read_portraits(data_directory, work_directory, dataset), count)
        print(f"{len(portraits)} portraits after data set {dataset}")
    pairs = []
    for index in rng.permutation(len(portraits)):
        surface = relighting.fit_surface(*portraits[index], rng)
        target = relighting.render_standard_light(surface)
        for _ in range(LIGHTS_PER_PORTRAIT):
            pairs.append((relighting.render_random_light(surface, rng), target))
    return pairs


def print_validation(model: Dictionaries, pairs: Sequence[LightingPair]) -> None:
    """Print the distance to the target as a fraction of the input's, and the rank-1 rate."""
    inputs = [image for image, _ in pairs]
    targets = normalize_images([target for _, target in pairs])
    raw_distance = np.linalg.norm(normalize_images(inputs) - targets, axis=1).mean()
    for title, images in {
        "Input": normalize_images(inputs),
        "Mean face": normalize_images([targets.mean(0)] * len(pairs)),
        "DL-IN": normalize_images([model.relight(image) for image in inputs]),
    }.items():
        distance = np.linalg.norm(images - targets, axis=1).mean() / raw_distance
        predicted_indices = (images @ targets[::LIGHTS_PER_PORTRAIT].T).argmax(1)
        rank_1 = np.mean(predicted_indices == np.arange(len(pairs)) // LIGHTS_PER_PORTRAIT)
        print(f"{title}: distance {distance:.3f}, rank 1 {rank_1:.1%}")


def main(data_directory: Path, work_directory: Path) -> None:
    pairs = generate_pairs(data_directory, work_directory, np.random.default_rng(0))
    held_out_count = HELD_OUT_COUNT * LIGHTS_PER_PORTRAIT
    train_dictionaries(pairs[held_out_count:], FACE_COUNT, seed=0).save(MODEL_PATH)
    print_validation(load_dictionaries(), pairs[:held_out_count])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
