"""Detection of cropped and rotated LFW faces: python -m tools.evaluate.hard_faces.

YuNet locates each face in its unmodified photo. A rotated face counts only if the roll of its eyes
is within 20 degrees of the true one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np

from streamface.detection.verification import find_faces
from streamface.detection.yunet import detect_faces
from streamface.frame import Face
from streamface.imaging.landmarks import LEFT_EYE, RIGHT_EYE
from tools.shared import DATA

_PHOTO_COUNT = 300
_MAX_ROLL_ERROR_DEG = 20


def _generate_variants(gray: np.ndarray, face: Face) -> Iterator[tuple[str, np.ndarray, float]]:
    """Yield each variant's name, its image, and the face's roll in it."""
    x, y, width, height = (max(round(value), 0) for value in face.box)
    roll_deg = face.roll or 0.0
    # The brows are a quarter of the way down YuNet's box, and the eyes end before its middle.
    yield "cropped to brows and chin", gray[y + height // 4 : y + height, x : x + width], roll_deg
    yield "eyes cut off", gray[y + round(0.47 * height) :], roll_deg
    yield "sideways, clockwise", np.rot90(gray, -1), roll_deg + 90
    yield "sideways, anticlockwise", np.rot90(gray), roll_deg - 90
    yield "upside down", np.rot90(gray, 2), roll_deg + 180


def _is_match(face: Face, image: np.ndarray, min_side_px: float, roll_deg: float) -> bool:
    x, y, width, height = face.box
    eye_x, eye_y = face.landmarks[RIGHT_EYE].mean(0) - face.landmarks[LEFT_EYE].mean(0)
    roll_error_deg = math.remainder(math.degrees(math.atan2(eye_y, eye_x)) - roll_deg, 360)
    is_central = x < image.shape[1] / 2 < x + width and y < image.shape[0] / 2
    return is_central and height > min_side_px and abs(roll_error_deg) < _MAX_ROLL_ERROR_DEG


def main() -> None:
    cv2.setNumThreads(1)
    hits_by_variant = defaultdict(list)
    for directory in sorted((DATA / "lfw/images").iterdir())[:_PHOTO_COUNT]:
        bgr = cv2.imread(str(min(directory.iterdir())))
        reference = min(detect_faces(bgr, 0.6), key=lambda face: math.dist(face.box[:2], (80, 65)))
        gray = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
        for name, image, roll_deg in _generate_variants(gray, reference):
            faces = find_faces(np.ascontiguousarray(image))
            min_side_px = 0.6 * reference.box[2]
            hits_by_variant[name].append(
                any(_is_match(face, image, min_side_px, roll_deg) for face in faces)
            )
    for name, hits in hits_by_variant.items():
        print(f"{name:28} {np.mean(hits):6.1%} of {len(hits)} detected")


if __name__ == "__main__":
    main()
