"""Calibrate the sface matcher on open data: python -m tools.train.thresholds DATA.

The degradation subspace is fitted to FairFace's training photos and the UK Parliament portraits.
The thresholds are measured on the portraits, by two-fold cross-validation: their similar ages and
lighting make them the harder impostors.
"""

import sys
from collections.abc import Iterable
from itertools import combinations_with_replacement
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from streamface.enrolment.view_extraction import analyze_photo
from streamface.imaging.alignment import crop_aligned_face
from streamface.media.photos import read_photo
from streamface.recognition.calibration import CALIBRATION_PATH, Calibration
from streamface.recognition.matcher import Thresholds, suppress_directions
from streamface.recognition.sface import SFaceMatcher
from tools.train.identities import degrade_crop, extract_usable_view, simulate_low_quality_camera

FAIRFACE_PHOTOS = slice(2000, 2900)
"""These follow the photos of `tools.train.crowd`."""
PORTRAIT_COUNT = 700
DIRECTION_COUNT = 8
MAX_DEGRADED_SIMILARITY = 0.65
"""A copy counts as degraded if it is less similar than this to its original."""
DUPLICATE_SIMILARITY = 0.5
LEVEL_QUANTILES = (0.4, 0.75)
FALSE_MATCH_RATE = 1 / 500
"""The fraction of strangers who may reach the threshold, for any gallery size."""
PAIR_RATE = 1e-4
"""The rate of false matches per pair at which each quality's threshold is measured."""
# Not calibrated here: these protect against impostors who share the person's camera and lighting.
BASE, MARGIN, RETENTION, DISTINCT = 0.44, 0.08, 0.3, 0.15


class CalibrationSamples(NamedTuple):
    embeddings: np.ndarray
    people: np.ndarray
    original_similarities: np.ndarray


def read_fairface_crops(data: Path) -> list[np.ndarray]:
    paths = sorted(data.glob("fairface/fair_face/train/*.jpg"))[FAIRFACE_PHOTOS]
    return [view.crop for path in paths if (view := extract_usable_view(read_photo(path).bgr()))]


def read_portrait_crops(data: Path) -> list[np.ndarray]:
    crops = []
    for image in map(read_photo, sorted(data.glob("parliament/**/*.jpg"))[:PORTRAIT_COUNT]):
        face = max(analyze_photo(image), key=lambda face: face.box[2], default=None)
        if face and face.landmarks is not None:
            crops.append(crop_aligned_face(image, face.landmarks))
    return crops


def embed_with_copies(crops: Iterable[np.ndarray]) -> CalibrationSamples:
    """Embed each crop, a small blurred copy and a badly lit copy. Repeated people are dropped."""
    matcher, motion_rng, camera_rng = SFaceMatcher(), *map(np.random.default_rng, (0, 1))
    rows = []
    for crop in tqdm(crops, leave=False, disable=None):
        face_px = np.exp(motion_rng.uniform(np.log(24), np.log(70)))
        copies = (
            degrade_crop(crop, face_px, motion_rng),
            simulate_low_quality_camera(crop, camera_rng),
        )
        rows.append([matcher.embed_crop(pixels) for pixels in (crop, *copies)])
    embeddings = np.array(rows)
    originals = embeddings[:, 0]
    embeddings = embeddings[~np.triu(originals @ originals.T > DUPLICATE_SIMILARITY, 1).any(0)]
    return CalibrationSamples(
        np.concatenate(embeddings),
        np.arange(len(embeddings)).repeat(embeddings.shape[1]),
        np.vecdot(embeddings, embeddings[:, :1]).ravel(),
    )


def fit_directions(*sample_sets: CalibrationSamples) -> np.ndarray:
    degraded_embeddings = [
        samples.embeddings[samples.original_similarities < MAX_DEGRADED_SIMILARITY]
        for samples in sample_sets
    ]
    return np.linalg.svd(np.vstack(degraded_embeddings), full_matrices=False).Vh[:DIRECTION_COUNT]


def score_held_out_pairs(
    fairface: CalibrationSamples, portraits: CalibrationSamples
) -> list[np.ndarray]:
    """For impostor pairs: the similarity, both degradations, and whether both are originals."""
    similarities, degradations, is_original_pair = [], [], []
    for fold in (0, 1):
        is_held_out = portraits.people % 2 == fold
        directions = fit_directions(
            fairface, CalibrationSamples(*(array[~is_held_out] for array in portraits))
        )
        embeddings, people = portraits.embeddings[is_held_out], portraits.people[is_held_out]
        keys = np.array([suppress_directions(row, directions) for row in embeddings])
        pairs = np.nonzero(people[:, None] != people)
        similarities.append((keys @ keys.T)[pairs])
        degradations.append(np.linalg.norm(embeddings @ directions.T, axis=1)[np.array(pairs)])
        is_original = np.isclose(portraits.original_similarities[is_held_out], 1)
        is_original_pair.append(is_original[np.array(pairs)].all(axis=0))
    return [np.hstack(arrays) for arrays in (similarities, degradations, is_original_pair)]


def calibrate_thresholds(
    fairface: CalibrationSamples, portraits: CalibrationSamples
) -> Calibration:
    similarities, degradations, is_original_pair = score_held_out_pairs(fairface, portraits)
    levels = np.digitize(degradations, np.quantile(degradations, LEVEL_QUANTILES))
    level_count = len(LEVEL_QUANTILES) + 1
    table = np.zeros((level_count, level_count))
    for first, second in combinations_with_replacement(range(level_count), 2):
        cell = similarities[(levels[0] == first) & (levels[1] == second)]
        table[first, second] = table[second, first] = np.quantile(cell, 1 - PAIR_RATE)
    excesses = similarities - table[*levels]
    per_decade = float(np.quantile(excesses, 1 - PAIR_RATE / 10))
    # Each level mixes originals with copies, and pairs of originals must meet the rate too.
    table += max(np.quantile(excesses[is_original_pair], 1 - PAIR_RATE), 0)
    base_person_count = FALSE_MATCH_RATE / PAIR_RATE * 10 ** ((BASE - table[0, 0]) / per_decade)
    return Calibration(
        Thresholds(BASE, per_decade, MARGIN, RETENTION, DISTINCT, float(base_person_count)),
        fit_directions(fairface, portraits),
        np.array([np.median(degradations[levels == level]) for level in range(level_count)]),
        table - table[0, 0],
    )


def main(data: Path) -> None:
    calibration = calibrate_thresholds(
        embed_with_copies(read_fairface_crops(data)), embed_with_copies(read_portrait_crops(data))
    )
    calibration.save(CALIBRATION_PATH)
    print(calibration.thresholds, calibration.degradation_levels, calibration.threshold_offsets)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
