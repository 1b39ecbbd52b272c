"""Bundled view dictionaries compared with the PWLM's yaw: python -m tools.evaluate.coarse_pose.

Scored on downscaled and darkened Pointing'04 images. A face that is not detected, or that the
verifier rejects, counts as misclassified.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from streamface.detection.landmark_network import measure_landmarks, refine_landmarks
from streamface.detection.search import compute_face_roi
from streamface.detection.verification import create_face, find_faces
from streamface.frame import Face
from streamface.pose.estimator import PoseEstimator
from streamface.sparse.views import ViewModel
from tools.reproduce.views_data import FIVE_PANS_DEG, LabelledImage, load_pointing_images
from tools.tables import print_table

# Face size in pixels, brightness, and the noise's standard deviation in grey levels.
CONDITIONS = [(size, 1.0, 0) for size in (72, 36, 24, 16, 12, 8)] + [(36, 1.0, 25), (36, 0.1, 3)]
# Midpoints between the dictionaries' training yaw ranges, so both methods have the same tolerance.
VIEW_BOUNDS_DEG = [-56, -21, 21, 56]


def detect_labelled_face(image: LabelledImage) -> Face | None:
    x, y, width, height = image.box
    for face in find_faces(image.gray, min(round(max(width, height) * 0.75), 24)):
        left, top, face_width, face_height = face.box
        distance_px = math.dist(
            (left + face_width / 2, top + face_height / 2), (x + width / 2, y + height / 2)
        )
        if distance_px < height / 2:
            return face
    return None


def create_labelled_face(image: LabelledImage) -> Face:
    """Return a face with the dataset's box and the network's landmarks, regardless of score."""
    roi = compute_face_roi(Face(image.box))
    measurement = refine_landmarks(image.gray, roi, min_score=0) or measure_landmarks(
        image.gray, roi
    )
    face = create_face(
        measurement.points, measurement.occlusion < 0.5, measurement.score, image.gray.shape, None
    )
    face.box = image.box
    return face


def _compute_rows(locate_face: Callable[[LabelledImage], Face | None]) -> Iterator[list[str]]:
    model, originals = ViewModel.load(), load_pointing_images()
    for face_px, gain, sigma in CONDITIONS:
        rng, counts = np.random.default_rng(0), np.zeros(5)
        for original_image in originals:
            image = original_image.downscale(face_px).with_noise(sigma, rng, gain)
            if face := locate_face(image):
                PoseEstimator(60).update([face], *image.gray.shape[::-1], 0.0)
                views = [
                    model.classify(image.gray, [face.box], method)[0] for method in ("asrc", "dlsr")
                ]
                views.append(FIVE_PANS_DEG[np.digitize(face.yaw, VIEW_BOUNDS_DEG)])
                is_correct = [view == FIVE_PANS_DEG[image.label] for view in views]
                counts += [1, views[0] is None, *is_correct]
        brightness = "" if gain == 1 else f", {gain:.0%} brightness"
        condition = f"{face_px} px{brightness}" + (f", noise {sigma}" if sigma else "")
        yield [condition, *(f"{fraction:.1%}" for fraction in counts / len(originals))]


def main() -> None:
    header = ["Face", "Detected", "Rejected", "ASRC", "DLSR", "PWLM's yaw"]
    print_table("With the boxes of `detect`", header, _compute_rows(detect_labelled_face))
    print_table("With the dataset's boxes", header, _compute_rows(create_labelled_face))


if __name__ == "__main__":
    main()
