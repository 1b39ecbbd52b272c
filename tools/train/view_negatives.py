"""Boxes that contain no face, for the coarse-pose verifier."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from streamface.detection.yunet import detect_faces
from streamface.imaging.box_crop import Box

_BOXES_PER_SCENE = 5
_MIN_BOX_PX = 16
_ANIMAL_SCENE_STEP = 3
_ANIMAL_BOX_REPEATS = 6


def _sample_box(image_shape: tuple[int, ...], rng: np.random.Generator) -> Box:
    height = np.exp(rng.uniform(np.log(_MIN_BOX_PX), np.log(0.7 * min(image_shape))))
    width = height * rng.uniform(0.65, 1.1)
    x, y = rng.uniform(0, [image_shape[1] - width, image_shape[0] - height])
    return x, y, width, height


def _overlaps_face(box: Box, face_regions: np.ndarray) -> bool:
    """`face_regions` has rows of centre x, centre y and side. Much smaller faces are ignored."""
    x, y, width, height = box
    distances = np.hypot(*(face_regions[:, :2] - [x + width / 2, y + height / 2]).T)
    sides = face_regions[:, 2]
    return bool(((distances < (sides + height) / 2) & (sides > height / 4)).any())


def generate_noise_image(rng: np.random.Generator) -> tuple[np.ndarray, Box]:
    """Return an image of smoothed noise with a random scale and contrast, and its central box."""
    noise = rng.normal(128, rng.uniform(0, 50), rng.integers(2, 40, 2))
    gray = cv2.resize(noise, (64, 64), interpolation=cv2.INTER_CUBIC).clip(0, 255)
    return gray.astype(np.uint8), (16, 16, 32, 32)


def generate_negative_boxes(
    scenes: dict[str, np.ndarray], images: list[np.ndarray], rng: np.random.Generator
) -> Iterator[tuple[int, Box, bool]]:
    """Yield a scene's index, a box, and whether the box is YuNet's detection of an animal."""
    for index, gray in enumerate(images):
        boxes = [(_sample_box(gray.shape, rng), False) for _ in range(_BOXES_PER_SCENE)]
        if (
            Path(scenes["paths"][index]).parent.name == "animals"
            and index % _ANIMAL_SCENE_STEP == 0
        ):
            for face in detect_faces(cv2.cvtColor(cv2.pyrDown(gray), cv2.COLOR_GRAY2BGR), 0.4):
                x, y, width, height = (2 * value for value in face.box)
                boxes += [((x, y, width, height), True)] * _ANIMAL_BOX_REPEATS
        face_regions = scenes["box"][scenes["box_scene"] == index]
        for box, is_animal in boxes:
            if not _overlaps_face(box, face_regions):
                yield index, box, is_animal
