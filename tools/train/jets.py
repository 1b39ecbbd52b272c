"""Train and calibrate the jet matcher: python -m tools.train.jets DATA WORK LABELS.npz.

Reads the photos in DATA, WORK/crops.npz, and the crops' landmarks in LABELS.npz. Rerun it after a
change of the DL-IN dictionaries, the face shape or the pose model.
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from pathlib import Path

import cv2
import numpy as np

from streamface.face_shape import load_face_shape
from streamface.models.files import save_model
from streamface.pose.pwlm import PWLM
from streamface.pose.samples import Samples
from streamface.recognition import jets
from streamface.recognition.matcher import Thresholds, suppress_directions
from streamface.recognition.view import FaceView
from tools.train.crops import list_portraits
from tools.train.geometry import TILE_PX, fit_rotation
from tools.train.image_archive import load_labels
from tools.train.simulated_views import Tile, extract_noisy_view, simulate_view

# The person counts for training and for calibration, by the directory of the data set. The Congress
# portraits are excluded, because LFW, which scores the matcher, shows some of the same people.
PERSON_COUNTS = {"fairface": (2000, 300), "parliament": (700, 500)}
SIMULATED_VIEW_COUNT = 2
NUISANCE_COUNT = 320
SCENE_COUNT, PEOPLE_PER_SCENE, ENROLLED_VIEW_COUNT = 3, 150, 2
GALLERY_SIZES = np.array([1, 10, 100])
FALSE_MATCH_RATE, FALSE_RETENTION_RATE = 0.002, 0.05
# The landmark network's systematic errors and a real camera raise all impostor scores more than the
# simulation does. These threshold offsets are in standard deviations of the impostor scores.
MATCH_OFFSET_STD, RETENTION_OFFSET_STD = 2.5, 1
_SUPPRESSION_POWER = 0.8
_BATCH_SIZE = 500

type TilesByDataset = dict[str, list[Tile]]


def load_tiles(
    data_directory: Path, work_directory: Path, labels_path: Path, rng: np.random.Generator
) -> tuple[TilesByDataset, TilesByDataset]:
    """Return the training tiles and the calibration tiles, which share no photo."""
    crops, paths = load_labels(work_directory / "crops.npz"), list_portraits(data_directory)
    points = np.load(labels_path)["points"].astype(float)
    indices = np.flatnonzero(np.isfinite(points).all((1, 2)) & (crops["mesh_index"] >= 0))
    cosines = fit_rotation(load_face_shape().mean_mm, points[indices])[:, 2, 2]
    datasets = np.array([path.relative_to(data_directory).parts[0] for path in paths])

    def read_tile(index: int) -> Tile:
        photo = cv2.imread(str(paths[crops["mesh_index"][index]]), cv2.IMREAD_GRAYSCALE)
        assert photo is not None
        scale = crops["scale"][index]
        photo = cv2.GaussianBlur(photo, (0, 0), 0.3 / scale)
        transform = np.column_stack([scale * np.eye(2), crops["shift"][index]])
        size = TILE_PX, TILE_PX
        gray = cv2.warpAffine(photo, transform, size, borderMode=cv2.BORDER_REPLICATE)
        return Tile(gray, points[index])

    training, calibration = {}, {}
    for dataset, (training_count, calibration_count) in PERSON_COUNTS.items():
        is_candidate = (datasets[crops["mesh_index"][indices]] == dataset) & (cosines > 0.5)
        # Most photos are frontal, so rotated heads get a higher sampling weight.
        weights = is_candidate * (1.2 - cosines)
        count = training_count + calibration_count
        selected_indices = rng.permutation(
            rng.choice(indices, count, False, weights / weights.sum())
        )
        tiles = [read_tile(index) for index in selected_indices]
        training[dataset], calibration[dataset] = tiles[:training_count], tiles[training_count:]
    return training, calibration


def extract_graphs(views: Iterable[FaceView]) -> jets.JetGraph:
    graphs = map(jets.extract_jet_graph, views)
    return jets.JetGraph(*map(np.array, zip(*graphs, strict=True)))


def generate_training_views(tiles: list[Tile], rng: np.random.Generator) -> Iterator[FaceView]:
    """Yield, for each tile, its unmodified view and `SIMULATED_VIEW_COUNT` simulated views."""
    for tile in tiles:
        yield extract_noisy_view(tile, rng)
        for _ in range(SIMULATED_VIEW_COUNT):
            yield simulate_view(tile, rng)


def compute_residuals(generic_model: PWLM, graphs: jets.JetGraph) -> np.ndarray:
    batches = (
        jets.JetGraph(*(array[start : start + _BATCH_SIZE] for array in graphs))
        for start in range(0, len(graphs.jets), _BATCH_SIZE)
    )
    return np.concatenate([jets.compute_jet_residual(generic_model, batch) for batch in batches])


def fit_nuisance_directions(residuals: np.ndarray) -> np.ndarray:
    """Return the rows for `suppress_directions`, from (people, views, features) `residuals`.

    They attenuate the principal components of the intra-person plus the total scatter. The total
    scatter adds traits that many people share, such as age, and variation that is not simulated.
    """
    deviations = residuals - residuals.mean(axis=1, keepdims=True)
    samples = np.concatenate([deviations, residuals]).reshape(-1, residuals.shape[-1])
    variances, axes = np.linalg.eigh(samples.T @ samples)
    gains = (variances[-NUISANCE_COUNT - 1] / variances[-NUISANCE_COUNT:]) ** _SUPPRESSION_POWER
    return (axes[:, -NUISANCE_COUNT:] * np.sqrt(1 - gains)).T


def compute_calibration_scores(
    tiles: TilesByDataset,
    generic_model: PWLM,
    nuisance_directions: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, list[np.ndarray]]:
    """Return, by condition, (probe, enrolled person) matrices of search key similarities."""

    def embed_views(views: Iterable[FaceView]) -> np.ndarray:
        residuals = compute_residuals(generic_model, extract_graphs(views))
        return np.array(
            [suppress_directions(residual, nuisance_directions) for residual in residuals]
        )

    scores = {}
    for dataset, dataset_tiles in tiles.items():
        keys = embed_views(extract_noisy_view(tile, rng) for tile in dataset_tiles)
        scores[f"{dataset} photos"] = [keys @ keys.T]
    all_tiles = [tile for dataset_tiles in tiles.values() for tile in dataset_tiles]
    scores["shared camera"] = []
    for scene_seed in range(SCENE_COUNT):
        people = [
            embed_views(
                simulate_view(all_tiles[index], rng, scene_seed)
                for _ in range(1 + ENROLLED_VIEW_COUNT)
            )
            for index in rng.choice(len(all_tiles), PEOPLE_PER_SCENE, replace=False)
        ]
        keys = np.array([jets.JetMatcher.compute_search_key(rows[1:]) for rows in people])
        scores["shared camera"].append(np.array(people)[:, 0] @ keys.T)
    return scores


def calibrate_thresholds(scores: dict[str, list[np.ndarray]]) -> Thresholds:
    """Return thresholds that meet the false match and retention rates in every condition."""
    match_quantiles, retention_quantiles, deviations = [], [], []
    for condition, matrices in scores.items():
        impostor_scores = np.concatenate(
            [matrix[~np.eye(len(matrix), dtype=bool)] for matrix in matrices]
        )
        match_quantiles.append(np.quantile(impostor_scores, 1 - FALSE_MATCH_RATE / GALLERY_SIZES))
        retention_quantiles.append(np.quantile(impostor_scores, 1 - FALSE_RETENTION_RATE))
        deviations.append(impostor_scores.std())
        print(f"{condition}: thresholds for {GALLERY_SIZES} people: {match_quantiles[-1].round(3)}")
    deviation, decades = max(deviations), np.log10(GALLERY_SIZES)
    required_thresholds = np.max(match_quantiles, axis=0) + MATCH_OFFSET_STD * deviation
    per_decade = np.polyfit(decades, required_thresholds, 1)[0]
    return Thresholds(
        base=round(float(np.max(required_thresholds - per_decade * decades)), 3),
        per_decade=round(float(per_decade), 3),
        margin=round(float(deviation), 3),
        retention=round(float(max(retention_quantiles) + RETENTION_OFFSET_STD * deviation), 3),
    )


def main(data_directory: Path, work_directory: Path, labels_path: Path) -> None:
    cv2.setNumThreads(0)
    rng = np.random.default_rng(0)
    training, calibration = load_tiles(data_directory, work_directory, labels_path, rng)
    tiles = [tile for dataset_tiles in training.values() for tile in dataset_tiles]
    graphs = extract_graphs(generate_training_views(tiles, rng))
    samples = Samples(graphs.angles, graphs.shape, graphs.visible, graphs.jets)
    generic_model = PWLM.fit(samples, jets.CENTERS_DEG, ridge=0.01)
    residuals = compute_residuals(generic_model, graphs)
    nuisance_directions = fit_nuisance_directions(
        residuals.reshape(len(tiles), 1 + SIMULATED_VIEW_COUNT, -1)
    )
    scores = compute_calibration_scores(calibration, generic_model, nuisance_directions, rng)
    thresholds = calibrate_thresholds(scores)
    arrays = {
        "nuisances": nuisance_directions.astype(np.float16),
        **generic_model.to_arrays("generic."),
    }
    arrays["thresholds"] = np.array(astuple(thresholds))
    save_model(jets.MODEL_PATH, jets.KIND, jets.VERSION, arrays)
    print(f"Wrote {jets.MODEL_PATH}: {len(tiles)} people, {thresholds}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]))
