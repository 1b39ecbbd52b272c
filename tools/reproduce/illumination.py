"""Zhang 5.3: DL-IN's distance to the standard light, and recognition by SRC, on Yale B."""

from collections.abc import Callable

import cv2
import numpy as np

from streamface.illumination.normalizer import normalize_tight_crop
from streamface.illumination.patches import resize_image
from streamface.illumination.training import train_dictionaries
from streamface.sparse.src import SparseClassifier
from tools import illumination_filters
from tools.yale import load_yale

TRAINING_PERSON_COUNT = 15
THESIS_SIZE = (115, 140)
TRIAL_COUNT = 3


def compute_image_distance(photo: np.ndarray, reference: np.ndarray) -> float:
    """Return the thesis's Diff metric (equation 5.27), at its image size."""
    first_vector, second_vector = (
        cv2.resize(image, THESIS_SIZE, interpolation=cv2.INTER_AREA) for image in (photo, reference)
    )
    return cv2.norm(first_vector, second_vector) / first_vector.size


def compute_src_accuracy(images: list[np.ndarray], people: np.ndarray) -> float:
    """Return SRC's recognition rate, with a random half of each person's images as the gallery."""
    vectors, rng = illumination_filters.normalize_images(images), np.random.default_rng(0)
    accuracies = []
    for _ in range(TRIAL_COUNT):
        is_gallery = np.zeros(len(people), bool)
        for person in np.unique(people):
            is_gallery[rng.permutation(np.flatnonzero(people == person))[::2]] = True
        predicted_people = SparseClassifier(vectors[is_gallery], people[is_gallery]).classify(
            vectors[~is_gallery]
        )
        accuracies.append(np.mean(predicted_people == people[~is_gallery]))
    return float(np.mean(accuracies))


def main() -> None:
    yale = load_yale()
    is_training_person = np.isin(yale.people, np.unique(yale.people)[:TRAINING_PERSON_COUNT])
    is_training_light = yale.lights % 2 == 0
    dictionaries = train_dictionaries(
        yale.get_pairs(is_training_person & is_training_light), face_count=2000
    )
    normalized_photos = np.array(
        [normalize_tight_crop(photo, dictionaries) for photo in yale.photos]
    )

    print("Diff by light subset (before DL-IN in brackets)")
    for title, mask in {
        "Test 1: known people, known lights": is_training_person & is_training_light,
        "Test 2: new people, known lights": ~is_training_person & is_training_light,
        "Test 3: new people, new lights": ~is_training_person & ~is_training_light,
    }.items():
        rows = np.flatnonzero(mask & (yale.lights > 0))
        normalized_distances, raw_distances = (
            np.array(
                [
                    compute_image_distance(images[row], yale.photos[yale.reference_indices[row]])
                    for row in rows
                ]
            )
            for images in (normalized_photos, yale.photos)
        )
        groups = {str(subset): yale.subsets[rows] == subset for subset in range(1, 6)}
        cells = [
            f"{name}: {normalized_distances[group].mean():.3f} ({raw_distances[group].mean():.3f})"
            for name, group in (groups | {"all": slice(None)}).items()
        ]
        print(f"  {title:<36}", *cells, sep="  ")

    print(f"SRC on {len(set(yale.people[~is_training_person]))} held-out people")
    filters: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "raw": np.asarray,
        "LBP": illumination_filters.compute_local_binary_patterns,
        "SQI": illumination_filters.compute_self_quotient,
        "DCT": illumination_filters.remove_low_frequencies,
        "DWT": illumination_filters.remove_coarse_wavelets,
    }
    downscaled_photos = [resize_image(photo, 56) for photo in yale.photos[~is_training_person]]
    for name, apply_filter in filters.items():
        filtered_photos = [apply_filter(image) for image in downscaled_photos]
        accuracy = compute_src_accuracy(filtered_photos, yale.people[~is_training_person])
        print(f"  {name:<6}{accuracy:.1%}")
    accuracy = compute_src_accuracy(
        [resize_image(photo, 56) for photo in normalized_photos[~is_training_person]],
        yale.people[~is_training_person],
    )
    print(f"  DL-IN {accuracy:.1%}")


if __name__ == "__main__":
    main()
