"""Fit the cohort directions of SFace embeddings: python -m tools.train.crowd DATA.

Recalibrate with `tools.train.thresholds`.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from streamface.media.photos import read_photo
from streamface.models.files import save_model
from streamface.recognition import sface
from tools.train.identities import (
    extract_usable_view,
    fit_suppression_directions,
    simulate_low_quality_camera,
)

PHOTO_COUNT = 1800
DIRECTION_COUNT = 20


def main(data_directory: Path) -> None:
    matcher, rng, embeddings = sface.SFaceMatcher(), np.random.default_rng(0), []
    for path in tqdm(
        sorted(data_directory.glob("fairface/fair_face/train/*.jpg"))[:PHOTO_COUNT], disable=None
    ):
        photo = read_photo(path).bgr()
        if rng.random() < 1 / 3:
            photo = simulate_low_quality_camera(cv2.resize(photo, (144, 144)), rng)
        if view := extract_usable_view(photo):
            embeddings.append(matcher.run_network(sface.apply_shadow_gamma(view.crop)))
    directions = fit_suppression_directions(np.array(embeddings), DIRECTION_COUNT, power=1)
    save_model(sface.COHORT_PATH, sface.KIND, sface.VERSION, {"directions": directions})
    print(f"{len(embeddings)} photos: wrote {sface.COHORT_PATH}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
