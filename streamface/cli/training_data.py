"""Reads the training directories of `streamface train`."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from streamface.appearance.annotations import ANNOTATION_SUFFIXES, read_points
from streamface.appearance.training import Example
from streamface.enrolment.view_extraction import analyze_photo, select_dominant_face
from streamface.errors import StreamfaceError
from streamface.illumination.normalizer import TIGHT_CROP
from streamface.illumination.patches import FEATURE_WIDTH_PX, resize_image
from streamface.illumination.training import LightingPair
from streamface.imaging.alignment import crop_aligned_face
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.photos import read_photo
from streamface.media.sources import IMAGE_SUFFIXES, list_media
from streamface.sparse.views import create_augmented_crop
from streamface.system.terminal import escape_control_characters

MAX_ANNOTATED_IMAGES = 10_000
MAX_VIEWS = 64
# A view with fewer images is augmented up to this count; one with more is subsampled.
CROPS_PER_VIEW = 1500

log = logging.getLogger(__name__)


def list_annotated_images(directory: Path) -> list[tuple[Path, Path]]:
    """Pair images with annotations (`a.jpg` with `a.pts` or `a.jpg.pts`), recursively."""
    pairs = []
    for subdirectory in _iterate_directories(directory):
        images_by_name: dict[str, list[Path]] = {}
        for image_path in list_media(subdirectory, IMAGE_SUFFIXES):
            for name in (image_path.stem, image_path.name):
                images_by_name.setdefault(name.casefold(), []).append(image_path)
        for annotation_path in sorted(subdirectory.glob("[!.]*")):
            if annotation_path.suffix.lower() not in ANNOTATION_SUFFIXES:
                continue
            match images_by_name.get(annotation_path.stem.casefold(), []):
                case [image_path]:
                    pairs.append((image_path, annotation_path))
                case []:
                    log.warning(
                        "Skipped %s: no image in its directory has the same name.", annotation_path
                    )
                case [first, second, *_]:
                    raise StreamfaceError(
                        f"{annotation_path} matches both {first.name} and {second.name}. "
                        f"Rename it to match one, such as {first.name}{annotation_path.suffix}."
                    )
    if not pairs:
        raise StreamfaceError(
            f"{directory} contains no annotated image. Each image needs a .pts or .asf file "
            "of the same name in its directory."
        )
    if len(pairs) > MAX_ANNOTATED_IMAGES:
        raise StreamfaceError(
            f"{directory} contains {len(pairs):,} annotated images. "
            f"The maximum is {MAX_ANNOTATED_IMAGES:,}."
        )
    return pairs


def read_examples(pairs: Sequence[tuple[Path, Path]], pts_origin: int = 1) -> list[Example]:
    """Return an example for each image with a detected face at the annotated points."""
    examples, point_count = [], None
    for image_path, annotation_path in tqdm(
        pairs, "reading", unit="image", disable=None, leave=False
    ):
        image = read_photo(image_path)
        points = read_points(annotation_path, (image.width, image.height), pts_origin)
        point_count = point_count or len(points)
        if len(points) != point_count:
            raise StreamfaceError(
                f"{annotation_path} has {len(points)} points, but {pairs[0][1]} has {point_count}. "
                "All annotations must use the same landmark scheme."
            )
        landmarks = _find_nearest_landmarks(image, points)
        if landmarks is None:
            log.warning("Skipped %s: no face was detected at its annotated points.", image_path)
        else:
            examples.append(Example.cut(image.gray, points, landmarks))
    return examples


def _find_nearest_landmarks(image: ImageBuffer, points: np.ndarray) -> np.ndarray | None:
    nearest_landmarks, min_distance = None, 0.75  # In units of the face box's longer side.
    for face in analyze_photo(image):
        assert face.landmarks is not None
        distance = math.dist(face.landmarks.mean(axis=0), points.mean(axis=0)) / max(face.box[2:])
        if distance < min_distance:
            nearest_landmarks, min_distance = face.landmarks, distance
    return nearest_landmarks


def list_view_images(directory: Path) -> dict[str, list[Path]]:
    """Return each view's image paths, keyed by the name of its subdirectory."""
    images = {
        view.name: [
            image_path
            for subdirectory in _iterate_directories(view)
            for image_path in list_media(subdirectory, IMAGE_SUFFIXES)
        ]
        for view in sorted(directory.glob("[!.]*/"))
        if view.name != "__MACOSX"
    }
    if not 2 <= len(images) <= MAX_VIEWS:
        raise StreamfaceError(
            f"{directory} has {len(images)} subdirectories. It needs 2 to {MAX_VIEWS}: "
            "one per view, containing that view's images."
        )
    return images


def read_view_crops(
    images: dict[str, list[Path]], is_aligned: bool, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[int] | list[str]]:
    """Return augmented crops of each image's largest face, and their view labels.

    The labels are integers if every view name is an integer.
    """
    crops: list[np.ndarray] = []
    views: list[str] = []
    for view, paths in images.items():
        paths = paths[:: max(math.ceil(len(paths) / CROPS_PER_VIEW), 1)]
        previous_crop_count = len(crops)
        label = escape_control_characters(view)
        for path in tqdm(paths, label, unit="image", disable=None, leave=False):
            image = read_photo(path)
            full_image_box = (-0.5, -0.5, image.width, image.height)
            boxes = [full_image_box] if is_aligned else [face.box for face in analyze_photo(image)]
            if not boxes:
                log.warning("Skipped %s: no face was detected.", path)
                continue
            box = max(boxes, key=lambda box: box[2] * box[3])
            crops += [
                create_augmented_crop(image.gray, box, rng)
                for _ in range(CROPS_PER_VIEW // len(paths))
            ]
        if len(crops) == previous_crop_count:
            raise StreamfaceError(
                f"The view '{view}' has no image of a face. Add some, or remove its directory. "
                "If the images are tight face crops, use --aligned."
            )
        views += [view] * (len(crops) - previous_crop_count)
    if all(re.fullmatch(r"[-+]?\d{1,9}", view) for view in images):
        return crops, [int(view) for view in views]
    return crops, views


def read_lighting_pairs(
    badly_lit: list[Path], well_lit: list[Path], is_aligned: bool
) -> list[LightingPair]:
    """Return tight crops of each badly lit image and its well-lit reference image."""
    references_by_stem = {path.stem: path for path in well_lit}
    pairs = []
    for path in badly_lit:
        try:
            pairs.append(
                _read_pair(path, _find_reference_path(path, references_by_stem), is_aligned)
            )
        except StreamfaceError as error:
            log.warning("Skipped %s: %s", path, error)
    return pairs


def _find_reference_path(path: Path, references_by_stem: dict[str, Path]) -> Path:
    stem = path.stem
    for end in range(len(stem), 0, -1):
        if not stem[end : end + 1].isalnum() and stem[:end] in references_by_stem:
            return references_by_stem[stem[:end]]
    raise StreamfaceError("no well-lit image has its stem")


def _read_pair(path: Path, reference_path: Path, is_aligned: bool) -> LightingPair:
    badly_lit_image, reference_image = read_photo(path), read_photo(reference_path)
    if (badly_lit_image.width, badly_lit_image.height) != (
        reference_image.width,
        reference_image.height,
    ):
        raise StreamfaceError(f"its size differs from that of {reference_path}")
    if is_aligned:
        return (
            resize_image(badly_lit_image.gray, FEATURE_WIDTH_PX),
            resize_image(reference_image.gray, FEATURE_WIDTH_PX),
        )
    landmarks = select_dominant_face(analyze_photo(reference_image), reference_image).landmarks
    assert landmarks is not None
    badly_lit_crop, reference_crop = (
        cv2.cvtColor(crop_aligned_face(image, landmarks)[TIGHT_CROP], cv2.COLOR_BGR2GRAY)
        for image in (badly_lit_image, reference_image)
    )
    return badly_lit_crop, reference_crop


def _iterate_directories(directory: Path) -> Iterator[Path]:
    for subdirectory in sorted(directory.glob("**/")):
        if not any(part.startswith(".") for part in subdirectory.relative_to(directory).parts):
            yield subdirectory
