"""Identity under changing light, with and without DL-IN: python -m tools.evaluate.lighting_changes.

An optional argument names the dictionaries, which must not have been trained on Yale B.
"""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

from streamface.face_shape import load_face_shape
from streamface.frame import Face
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.illumination.model import load_dictionaries
from streamface.illumination.normalizer import normalize_aligned_crop
from streamface.media.files import read_clip
from streamface.models.downloads import DIRECTORY_VARIABLE
from streamface.recognition import jets
from streamface.recognition.matcher import normalize_vector
from streamface.recognition.sface import SFaceMatcher
from streamface.recognition.thumbnail import compute_crop_thumbnail
from streamface.recognition.view import FaceView, extract_view
from tools.evaluate.illumination import to_aligned_crop
from tools.shared import DATA, MODELS
from tools.yale import load_yale

LIGHT_STEP = 4
"""Every fourth of Yale B's 64 lights is used."""
MISS_RATE = 0.001
CLIP_PAIR_DISTANCE = 3
"""In frames: the 0.2 s at which the clip's faces are checked."""

type Embedder = Callable[[FaceView], np.ndarray]


def create_yale_views() -> tuple[list[FaceView], np.ndarray, np.ndarray]:
    """Views, people and lights. The crops are hand-aligned, so all get the mean face's shape."""
    yale, mean_mm = load_yale(), load_face_shape().mean_mm
    rows = np.flatnonzero(yale.lights % LIGHT_STEP == 0)
    faces = [
        Face(
            (0, 0, 1, 1), landmarks=mean_mm[:, :2], depth=mean_mm[:, 2], crop=to_aligned_crop(photo)
        )
        for photo in yale.photos[rows]
    ]
    return [extract_view(face) for face in faces], yale.people[rows], yale.lights[rows]


def read_clip_views(path: Path) -> list[FaceView]:
    with closing(SynchronousRunner("detect", "track")) as runner:
        return [
            extract_view(face, image)
            for t, image in read_clip(path)
            for face in runner.process_image(image, t).faces[:1]
        ]


def create_embedders(dictionaries_path: Path | None) -> dict[str, Embedder]:
    jet_matcher, sface_matcher = jets.JetMatcher(dictionaries_path), SFaceMatcher()

    def relight_crop(view: FaceView) -> np.ndarray:
        relit_crop = normalize_aligned_crop(view.crop, 0, load_dictionaries(dictionaries_path))
        return cv2.cvtColor(relit_crop, cv2.COLOR_GRAY2BGR)

    def embed_jets(view: FaceView) -> np.ndarray:
        return jet_matcher.embed(view)[: jet_matcher.key_size]

    def embed_jets_without_dl_in(view: FaceView) -> np.ndarray:
        gray_crop = cv2.cvtColor(view.crop, cv2.COLOR_BGR2GRAY)
        with patch.object(jets, "normalize_aligned_crop", return_value=gray_crop):
            return embed_jets(view)

    def embed_two_views(view: FaceView) -> np.ndarray:
        return normalize_vector(
            sface_matcher.embed(view) + sface_matcher.embed_crop(relight_crop(view))
        )

    return {
        "thumbnail": lambda view: compute_crop_thumbnail(view.crop),
        "thumbnail after DL-IN": lambda view: compute_crop_thumbnail(relight_crop(view)),
        "jets": embed_jets_without_dl_in,
        "jets after DL-IN": embed_jets,
        "SFace": sface_matcher.embed,
        "SFace and a DL-IN view": embed_two_views,
    }


def main(dictionaries_path: Path | None) -> None:
    os.environ.setdefault(DIRECTORY_VARIABLE, str(MODELS))
    yale_views, people, lights = create_yale_views()
    clip_views = read_clip_views(DATA / "video/openface_change_lighting.wmv")
    is_same_person, is_same_light = people[:, None] == people, lights[:, None] == lights
    print(f"False alarms, at the threshold that misses {MISS_RATE:.1%} of cuts under one light")
    for title, embed_view in create_embedders(dictionaries_path).items():
        yale_keys = np.array([embed_view(view) for view in yale_views])
        similarities = yale_keys @ yale_keys.T
        threshold = np.quantile(similarities[~is_same_person & is_same_light], 1 - MISS_RATE)
        light_changes = similarities[is_same_person & ~is_same_light & (lights == 0)]
        clip_keys = np.array([embed_view(view) for view in clip_views])
        clip_changes = np.vecdot(clip_keys[CLIP_PAIR_DISTANCE:], clip_keys[:-CLIP_PAIR_DISTANCE])
        print(
            f"{title:<24}threshold {threshold:.2f}; "
            f"Yale B {np.mean(light_changes < threshold):.1%} of {len(light_changes)}; "
            f"clip {np.sum(clip_changes < threshold)} of {len(clip_changes)}, "
            f"lowest similarity {clip_changes.min():.2f}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
