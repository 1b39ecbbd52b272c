"""Zhang's chapter 4: ASRC and DLSR against SRC, a polynomial SVM and kNN. Needs scikit-learn."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from streamface.sparse.asrc import train_asrc
from streamface.sparse.dictionary import normalize_rows
from streamface.sparse.dlsr import train_dlsr
from streamface.sparse.src import SparseClassifier
from streamface.sparse.view_features import compute_edge_map, crop_face
from streamface.sparse.views import create_augmented_crop
from streamface.sparse.whitening import compute_class_means
from tools.reproduce.views_data import (
    NINE_YAWS_DEG,
    LabelledImage,
    load_pointing_images,
    render_labelled_images,
)
from tools.tables import print_table

TRAINING_PEOPLE, TEST_PEOPLE, TESTS_PER_PERSON = range(30), range(30, 68), 45
POINTING_FOLD_COUNT, POINTING_CROPS_PER_PHOTO = 5, 8
# Tuned on 20 training people, validated on the other 10. The defaults suit noisy photos better.
RENDER_DLSR_OPTIONS = {"patch_side": 7, "dimension_count": 32}

# (training feature maps, training labels, test feature maps) -> predicted test labels.
ClassifierFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def compute_pixel_map(crop: np.ndarray) -> np.ndarray:
    """Return the thesis's features: grey levels, normalised to zero mean and unit norm."""
    return normalize_rows((crop - crop.mean()).ravel()).reshape(*crop.shape, 1)


def _flatten_maps(feature_maps: np.ndarray) -> np.ndarray:
    return normalize_rows(feature_maps.reshape(len(feature_maps), -1))


def run_asrc(
    training_maps: np.ndarray, labels: np.ndarray, test_maps: np.ndarray, **options: float
) -> np.ndarray:
    return (
        train_asrc(training_maps, labels, np.random.default_rng(0), **options)
        .compute_residuals(test_maps)
        .argmin(1)
    )


def run_dlsr(
    training_maps: np.ndarray, labels: np.ndarray, test_maps: np.ndarray, **options: int
) -> np.ndarray:
    if labels.max() + 1 == len(NINE_YAWS_DEG):
        options |= RENDER_DLSR_OPTIONS
    if training_maps.shape[3] == 1:
        options |= {"patch_side": 6, "stride": 6}  # The thesis uses non-overlapping pixel patches.
    return (
        train_dlsr(training_maps, labels, np.random.default_rng(0), **options)
        .compute_residuals(test_maps)
        .argmin(1)
    )


def run_src(training_maps: np.ndarray, labels: np.ndarray, test_maps: np.ndarray) -> np.ndarray:
    return SparseClassifier(
        _flatten_maps(training_maps), labels, occlusion=True, iteration_count=30
    ).classify(_flatten_maps(test_maps))


def run_svm(training_maps: np.ndarray, labels: np.ndarray, test_maps: np.ndarray) -> np.ndarray:
    from sklearn.svm import SVC

    def compute_kernel(rows: np.ndarray) -> np.ndarray:
        return (_flatten_maps(rows) @ _flatten_maps(training_maps).T + 1) ** 2

    return (
        SVC(C=10, kernel="precomputed")
        .fit(compute_kernel(training_maps), labels)
        .predict(compute_kernel(test_maps))
    )


def run_knn(training_maps: np.ndarray, labels: np.ndarray, test_maps: np.ndarray) -> np.ndarray:
    from sklearn.neighbors import KNeighborsClassifier

    return (
        KNeighborsClassifier(10)
        .fit(_flatten_maps(training_maps), labels)
        .predict(_flatten_maps(test_maps))
    )


METHODS: dict[str, ClassifierFunction] = {
    "DLSR": run_dlsr,
    "ASRC": run_asrc,
    "SRC": run_src,
    "SVM": run_svm,
    "kNN": run_knn,
}
THESIS_ACCURACIES = {
    "DLSR": "98.1%",
    "ASRC": "96.5%",
    "SRC": "91.8%",
    "SVM": "86.4%",
    "kNN": "83.5%",
}
VARIANTS: dict[str, ClassifierFunction] = {
    "ASRC, initialised on 2/30 of the data, as in the thesis": partial(
        run_asrc, initial_fraction=2 / 30
    ),
    "ASRC, batch PCA and no updates": partial(run_asrc, initial_fraction=1),
    "DLSR, without K-SVD iterations": partial(run_dlsr, iteration_count=0),
}
SWEEP_METHODS = ("DLSR", "ASRC", "SVM", "kNN")


def compute_feature_maps(
    images: Sequence[LabelledImage], compute_features: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    return np.array([compute_features(crop_face(image.gray, image.box)) for image in images])


def get_labels(images: Sequence[LabelledImage]) -> np.ndarray:
    return np.array([image.label for image in images])


def _format_accuracy(predictions: np.ndarray, images: Sequence[LabelledImage]) -> str:
    return f"{np.mean(predictions == get_labels(images)):.1%}"


def compare_on_renders(
    training_images: list[LabelledImage], test_images: list[LabelledImage]
) -> None:
    predictions = {}
    for compute_features in (compute_pixel_map, compute_edge_map):
        task = (
            compute_feature_maps(training_images, compute_features),
            get_labels(training_images),
            compute_feature_maps(test_images, compute_features),
        )
        predictions[compute_features] = {
            name: method(*task) for name, method in (METHODS | VARIANTS).items()
        }
    print_table(
        f"Table 4.7: nine poses under 20 lights, {len(test_images)} images of new people",
        ["Method", "Thesis", "Pixels", "Edges"],
        (
            [
                name,
                THESIS_ACCURACIES.get(name, ""),
                *(
                    _format_accuracy(method_predictions[name], test_images)
                    for method_predictions in predictions.values()
                ),
            ]
            for name in METHODS | VARIANTS
        ),
    )
    for name in ("ASRC", "DLSR"):
        confusion_matrix = compute_class_means(
            np.eye(len(NINE_YAWS_DEG))[predictions[compute_edge_map][name]], get_labels(test_images)
        )
        print_table(
            f"Tables 4.3 and 4.4: confusion matrix of {name}, on edges",
            ["Yaw", *NINE_YAWS_DEG],
            (
                [yaw, *(f"{fraction:.1%}" if fraction else "" for fraction in row)]
                for yaw, row in zip(NINE_YAWS_DEG, confusion_matrix, strict=True)
            ),
        )


def run_sweeps(
    training_images: list[LabelledImage], test_images: list[LabelledImage]
) -> Iterator[list[str]]:
    """Yield a table row per condition. Training and test images get the same degradation."""

    def evaluate_case(
        case: str, training_set: Sequence[LabelledImage], test_set: Sequence[LabelledImage]
    ) -> list[str]:
        task = (
            compute_feature_maps(training_set, compute_edge_map),
            get_labels(training_set),
            compute_feature_maps(test_set, compute_edge_map),
        )
        return [case, *(_format_accuracy(METHODS[name](*task), test_set) for name in SWEEP_METHODS)]

    rng, training_subset = np.random.default_rng(0), training_images[::2]
    for face_px in (24, 18, 9):
        yield evaluate_case(
            f"{face_px} px",
            *(
                [image.downscale(face_px) for image in images]
                for images in (training_subset, test_images)
            ),
        )
    for sigma in (10, 25, 50):
        noisy_image_sets = (
            [image.with_noise(sigma, rng) for image in images]
            for images in (training_subset, test_images)
        )
        yield evaluate_case(f"Noise of {sigma} grey levels", *noisy_image_sets)
    offset_images = render_labelled_images(TEST_PEOPLE, TESTS_PER_PERSON, pose_offset_deg=3)
    yield evaluate_case("Test poses offset by 3°", training_subset, offset_images)
    for step in (30, 6, 2):
        yield evaluate_case(
            f"{len(training_images[::step]) // 9} images per class",
            training_images[::step],
            test_images,
        )


def compare_on_pointing() -> Iterator[list[str]]:
    rng, images = np.random.default_rng(0), load_pointing_images()
    crops = [
        [create_augmented_crop(image.gray, image.box, rng) for _ in range(POINTING_CROPS_PER_PHOTO)]
        for image in images
    ]
    labels, folds = (
        get_labels(images),
        np.array([image.person % POINTING_FOLD_COUNT for image in images]),
    )
    accuracies: dict[str, list[str]] = {name: [] for name in METHODS}
    for compute_features in (compute_pixel_map, compute_edge_map):
        training_maps = np.array(
            [[compute_features(crop) for crop in image_crops] for image_crops in crops]
        )
        test_maps = compute_feature_maps(
            [image.downscale(36) for image in images], compute_features
        )
        for name, method in METHODS.items():
            predictions = np.empty_like(labels)
            for is_held_out in (folds == fold for fold in range(POINTING_FOLD_COUNT)):
                training_set = (
                    np.concatenate(training_maps[~is_held_out]),
                    labels[~is_held_out].repeat(POINTING_CROPS_PER_PHOTO),
                )
                predictions[is_held_out] = method(*training_set, test_maps[is_held_out])
            accuracies[name].append(_format_accuracy(predictions, images))
    return ([name, *cells] for name, cells in accuracies.items())


def main() -> None:
    print_table(
        "Tables 4.5 and 4.6: five pans of Pointing'04 at 36 px, cross-validated by person",
        ["Method", "Pixels", "Edges"],
        compare_on_pointing(),
    )
    training_images, test_images = (
        render_labelled_images(TRAINING_PEOPLE),
        render_labelled_images(TEST_PEOPLE, TESTS_PER_PERSON),
    )
    compare_on_renders(training_images, test_images)
    print_table(
        "Tables 4.1 and 4.2: resolution, noise and training size, on edges",
        ["Case", *SWEEP_METHODS],
        run_sweeps(training_images, test_images),
    )


if __name__ == "__main__":
    main()
