"""The shipped DL-IN dictionaries on Yale B: python -m tools.evaluate.illumination.

Scores two groups of 9 subjects on illumination subsets 4 and 5. The dictionaries are not trained on
Yale B. The other 9 subjects were used to design the method, and are never scored.
"""

import os
from collections import defaultdict

import cv2
import numpy as np

from streamface.illumination.model import Dictionaries, load_dictionaries
from streamface.illumination.normalizer import (
    TIGHT_CROP,
    normalize_aligned_crop,
    normalize_tight_crop,
)
from streamface.illumination.patches import resize_image
from streamface.imaging.alignment import ALIGNED_CROP_PX
from streamface.models.downloads import DIRECTORY_VARIABLE
from streamface.recognition.matcher import normalize_vector
from streamface.recognition.sface import SFaceMatcher, apply_shadow_gamma
from tools.illumination_filters import apply_band_pass, apply_tan_triggs, normalize_images
from tools.shared import MODELS
from tools.yale import load_yale

Scores = dict[str, np.ndarray]


def compute_distances(images: list[np.ndarray], reference_images: np.ndarray) -> np.ndarray:
    return np.linalg.norm(normalize_images(images) - normalize_images(reference_images), axis=1)


def to_aligned_crop(tight_crop: np.ndarray) -> np.ndarray:
    rows, columns = TIGHT_CROP
    resized_crop = resize_image(tight_crop, columns.stop - columns.start, rows.stop - rows.start)
    margins = rows.start, ALIGNED_CROP_PX - rows.stop, columns.start, ALIGNED_CROP_PX - columns.stop
    padded_crop = cv2.copyMakeBorder(resized_crop, *margins, cv2.BORDER_REPLICATE)
    return cv2.cvtColor(padded_crop, cv2.COLOR_GRAY2BGR)


def score_pixels(model: Dictionaries, scored_people: np.ndarray, probes: np.ndarray) -> Scores:
    yale = load_yale()
    photos, reference_images = yale.photos[probes], yale.photos[yale.reference_indices[probes]]
    gallery = np.unique(yale.reference_indices)
    is_in_group = np.isin(yale.people[gallery], scored_people)
    normalized_photos = [normalize_tight_crop(photo, model) for photo in photos]
    normalized_gallery = [normalize_tight_crop(photo, model) for photo in yale.photos[gallery]]
    raw_distance = compute_distances(list(photos), reference_images).mean()
    results = {
        "distance, as a fraction of the raw distance": compute_distances(
            normalized_photos, reference_images
        )
        / raw_distance,
        "the same for the other subjects' mean face": compute_distances(
            [yale.photos[gallery[~is_in_group]].mean(axis=0)], reference_images
        )
        / raw_distance,
    }
    for exact in (True, False):
        relit_pixels = [
            resize_image(model.relight(photo, exact), photo.shape[1]) for photo in photos[::40]
        ]
        title = f"the same on a sample, {'exact solver' if exact else 'fast path'}"
        results[title] = compute_distances(relit_pixels, reference_images[::40]) / raw_distance
    for title, (probe_images, gallery_images, apply_filter) in {
        "Tan-Triggs": (photos, yale.photos[gallery], apply_tan_triggs),
        "DL-IN, then Tan-Triggs": (normalized_photos, normalized_gallery, apply_tan_triggs),
        "DL-IN, then a band-pass": (normalized_photos, normalized_gallery, apply_band_pass),
        "DL-IN alone": (normalized_photos, normalized_gallery, lambda face: face),
    }.items():
        similarity = (
            normalize_images([*map(apply_filter, probe_images)])
            @ normalize_images([*map(apply_filter, gallery_images)]).T
        )
        for candidate_set, is_candidate in (("the group", is_in_group), ("everyone", True)):
            predicted_index = gallery[np.where(is_candidate, similarity, -1).argmax(axis=1)]
            results[f"rank 1 among {candidate_set}: {title}"] = (
                predicted_index == yale.reference_indices[probes]
            )
    return results


def score_sface(model: Dictionaries, matcher: SFaceMatcher, probes: np.ndarray) -> Scores:
    yale = load_yale()
    gallery = np.unique(yale.reference_indices)
    enrolled_embeddings = np.array(
        [matcher.run_network(to_aligned_crop(photo)) for photo in yale.photos[gallery]]
    )
    results = defaultdict(list)
    for row in probes:
        crop = to_aligned_crop(yale.photos[row])
        relit_pixels = cv2.cvtColor(normalize_aligned_crop(crop, 0, model), cv2.COLOR_GRAY2BGR)
        raw_embedding, dl_in, gamma_corrected = map(
            matcher.run_network, (crop, relit_pixels, apply_shadow_gamma(crop))
        )
        for title, embedding in {
            "raw": raw_embedding,
            "DL-IN": dl_in,
            "raw and DL-IN": raw_embedding + dl_in,
            "tone curve (default)": gamma_corrected,
            "tone curve and DL-IN": gamma_corrected + dl_in,
        }.items():
            predicted_index = gallery[(enrolled_embeddings @ normalize_vector(embedding)).argmax()]
            results[f"SFace rank 1, subset 5: {title}"].append(
                predicted_index == yale.reference_indices[row]
            )
    return {title: np.array(values) for title, values in results.items()}


def main() -> None:
    os.environ.setdefault(DIRECTORY_VARIABLE, str(MODELS))
    yale, matcher, model = load_yale(), SFaceMatcher(), load_dictionaries()
    group_scores = []
    for group_offset in (0, 2):
        scored_people = np.unique(yale.people)[group_offset::3]
        is_scored = np.isin(yale.people, scored_people)
        group_scores.append(
            score_pixels(model, scored_people, np.flatnonzero(is_scored & (yale.subsets >= 4)))
            | score_sface(model, matcher, np.flatnonzero(is_scored & (yale.subsets == 5)))
        )
    for title in group_scores[0]:
        values = np.concatenate([scores[title] for scores in group_scores])
        print(f"{title:<58}{values.mean():.3f}  ({len(values)} photos)")
    well_lit = yale.photos[yale.subsets == 1]
    mean_change = np.mean(
        [cv2.absdiff(photo, normalize_tight_crop(photo)).mean() for photo in well_lit]
    )
    print(f"{'mean change of a well-lit face, in grey levels':<58}{mean_change:.3f}")


if __name__ == "__main__":
    main()
