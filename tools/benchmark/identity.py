"""DL-IN, gallery search, `enroll` and `normalize`: python -m tools.benchmark.identity."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from streamface.enrolment.view_extraction import extract_views
from streamface.illumination.normalizer import normalize_aligned_crop, normalize_tight_crop
from streamface.media.photos import read_photo
from streamface.models.downloads import DIRECTORY_VARIABLE
from streamface.recognition.gallery_index import GalleryIndex
from streamface.recognition.matcher_registry import load_matcher
from tools.shared import DATA, MODELS

PERSON_COUNT = 10_000
PHOTO_COUNT = 1000


def benchmark_function(title: str, function: Callable[[], object]) -> None:
    function()
    print(f"{title:<46}{1000 * np.median(timeit.repeat(function, number=1, repeat=50)):8.2f} ms")


def benchmark_command(title: str, item_count: int, *arguments: str | Path) -> None:
    start_s = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "streamface", *arguments], check=True, capture_output=True
    )
    elapsed_s = time.perf_counter() - start_s
    print(f"{title:<46}{elapsed_s:8.1f} s, {1000 * elapsed_s / item_count:.1f} ms each")


def main() -> None:
    os.environ.setdefault(DIRECTORY_VARIABLE, str(MODELS))
    cv2.setNumThreads(1)
    person_directory = DATA / "yaleb_cropped/images/yaleB01"
    dark_image = read_photo(person_directory / "yaleB01_P00A+110E+15.png").gray
    benchmark_function("DL-IN, a 168x192 tight crop", lambda: normalize_tight_crop(dark_image))
    crop = cv2.cvtColor(cv2.resize(dark_image, (112, 112)), cv2.COLOR_GRAY2BGR)
    benchmark_function("DL-IN, an aligned face", lambda: normalize_aligned_crop(crop))

    photos = sorted(DATA.glob("lfw/images/*/*.jpg"))
    for matcher in map(load_matcher, ("sface", "jets")):
        (view,) = extract_views(photos[0], matcher)
        benchmark_function(f"embed a view, {matcher.id.name}", partial(matcher.embed, view))
        probe, gallery_index = matcher.embed(view), GalleryIndex(matcher)
        rng = np.random.default_rng(0)
        for index in range(PERSON_COUNT):
            embedding = probe.astype(np.float16)
            embedding[: matcher.key_size] = rng.standard_normal(matcher.key_size)
            gallery_index.add_embeddings(str(index), embedding)
        title = f"search among {PERSON_COUNT:,} people, {matcher.id.name}"
        benchmark_function(title, partial(gallery_index.find_matches, probe))

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for index in range(PHOTO_COUNT):
            photo = photos[index % len(photos)]
            target_directory = directory / "people" / f"{photo.parent.name} {index // len(photos)}"
            target_directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, target_directory)
        arguments = "--folders", directory / "people", "--gallery", directory / "people.db"
        benchmark_command(
            f"enroll, {PHOTO_COUNT:,} photos with sface", PHOTO_COUNT, "enroll", *arguments
        )
        item_count = len(list(person_directory.iterdir()))
        benchmark_command(
            f"normalize, {item_count} crops",
            item_count,
            "normalize",
            person_directory,
            directory / "out",
            "--aligned",
        )


if __name__ == "__main__":
    main()
