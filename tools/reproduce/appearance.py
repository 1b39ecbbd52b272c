"""Zhang's table 3.1: appearance models with PCA, PPCA and KS-PCA on the IMM faces."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from streamface.appearance.combined import Settings
from streamface.appearance.embeddings import EmbeddingName
from streamface.appearance.shapes import compute_mean_shape, fit_similarity, to_complex_shape
from streamface.appearance.training import Example, train_aam
from streamface.cli.training_data import list_annotated_images, read_examples
from tools.reproduce.classic_search import ClassicAam
from tools.shared import DATA
from tools.tables import print_table

TRAINING_PERSON_COUNT = 15
SPOT_LIT_IMAGE_INDEX = "5"
THESIS_SETTINGS = Settings(
    shape_variance_fraction=0.95, texture_variance_fraction=0.95, kernel_width=1
)
# The optimum for all three embeddings, by cross-validation within the training people.
TUNED_SETTINGS = Settings(
    shape_variance_fraction=0.9, texture_variance_fraction=0.9, kernel_width=2
)
# The standard deviation of the classic search's initial translation (radii), rotation (radians) and
# scale.
INITIAL_NOISE_STD = 0.04
HEADER = ["Embedding"] + [
    f"{error}, {images}"
    for error in ("Points (px)", "Pixels")
    for images in ("training", "new people", "new, spot-lit")
]

SearchFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, float]]


def read_imm() -> tuple[list[Example], list[np.ndarray]]:
    """Return the examples, and masks of the training, held-out and held-out spot-lit images."""
    examples, names = [], []
    for pair in list_annotated_images(DATA / "imm"):
        for example in read_examples([pair]):
            examples.append(example)
            names.append(pair[0].stem)
    is_held_out = np.array([int(name[:2]) > TRAINING_PERSON_COUNT for name in names])
    return examples, [
        ~is_held_out,
        is_held_out,
        is_held_out & [name[3] == SPOT_LIT_IMAGE_INDEX for name in names],
    ]


def main() -> None:
    examples, group_masks = read_imm()
    training_examples = [
        example
        for example, is_training in zip(examples, group_masks[0], strict=True)
        if is_training
    ]
    true_shapes = np.array([example.shape for example in examples])
    scales = np.array([example.patch.scale for example in examples])
    print(f"{len(training_examples)} training images, {group_masks[1].sum()} of new people.")

    def compute_point_errors(shapes: np.ndarray) -> list[float]:
        errors_px = np.abs(shapes - true_shapes).mean(axis=1) * scales
        return [errors_px[mask].mean() for mask in group_masks]

    def generate_rows(
        initial_shapes: np.ndarray, searches: dict[str, SearchFunction]
    ) -> Iterator[list[str]]:
        yield [
            "initial shape",
            *(f"{error:.2f}" for error in compute_point_errors(initial_shapes)),
            "",
            "",
            "",
        ]
        pca_errors = None
        for name, search in searches.items():
            fits = map(
                search, (example.patch.pixels for example in examples), initial_shapes, strict=True
            )
            shapes, pixel_errors = map(np.array, zip(*fits, strict=True))
            errors = np.array(
                compute_point_errors(shapes) + [pixel_errors[mask].mean() for mask in group_masks]
            )
            cells = [f"{error:.{2 if error > 1 else 3}f}" for error in errors]
            if pca_errors is None:
                pca_errors = errors
            else:
                gains = 1 - errors / pca_errors
                cells = [f"{cell} ({gain:+.1%})" for cell, gain in zip(cells, gains, strict=True)]
            yield [name, *cells]

    rng = np.random.default_rng(0)
    reference = compute_mean_shape(true_shapes[group_masks[0]])
    factor, centre = fit_similarity(true_shapes, reference)
    scale_rotation, translation = to_complex_shape(
        rng.normal(0, INITIAL_NOISE_STD, (2, len(true_shapes), 1, 2))
    )
    displaced_shapes = (reference * (1 + scale_rotation) + translation) * factor + centre
    names = get_args(EmbeddingName)
    for title, settings in [("at its 95% of variance", THESIS_SETTINGS), ("tuned", TUNED_SETTINGS)]:
        searches = {
            name: ClassicAam(training_examples, replace(settings, embedding=name)).search_shape
            for name in names
        }
        title = f"The thesis's search, {title} (gain over PCA in brackets)"
        print_table(title, HEADER, generate_rows(displaced_shapes, searches))

    models = {
        name: train_aam(training_examples, Settings(name), np.random.default_rng(0))
        for name in names
    }
    predicted_shapes = models["pca"].start.predict_shape(
        np.array([example.landmarks for example in examples])
    )
    searches = {name: model.search_shape for name, model in models.items()}
    print_table(
        "The `aam` stage, started from the tracked face",
        HEADER,
        generate_rows(predicted_shapes, searches),
    )


if __name__ == "__main__":
    main()
