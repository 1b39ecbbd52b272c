"""Detection rate and landmark error on AFLW2000-3D: python -m tools.evaluate.aflw."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from streamface.detection.verification import find_faces
from streamface.frame import Face
from tools.shared import DATA

DATASET_DIRECTORY = DATA / "aflw2000_3d"


class AflwSample(NamedTuple):
    path: str
    pitch_yaw_roll_deg: np.ndarray
    points: np.ndarray
    """The labelled landmarks, shape (68, 2)."""


def load_samples() -> Iterator[AflwSample]:
    """Yield the samples whose pitch, yaw and roll are all within ±99 degrees."""
    labels = np.load(DATASET_DIRECTORY / "labels.npz")
    paths = {path.stem: str(path) for path in DATASET_DIRECTORY.rglob("*.jpg")}
    rows = zip(labels["names"], labels["pitch_yaw_roll_deg"], labels["pt3d_68"], strict=True)
    for name, angles_deg, points in rows:
        if abs(angles_deg).max() <= 99:
            yield AflwSample(paths[name.removesuffix(".jpg")], angles_deg, points[:, :2])


def compute_landmark_error(estimated_points: np.ndarray, labelled_points: np.ndarray) -> float:
    """Return the mean point distance, divided by the bounding box side of `labelled_points`."""
    return np.linalg.norm(estimated_points - labelled_points, axis=1).mean() / np.sqrt(
        np.ptp(labelled_points, 0).prod()
    )


def find_labelled_face(faces: list[Face], sample: AflwSample) -> Face | None:
    """Return the face within 0.3 box sides of the label's center; other faces have no label."""
    center, box_side = sample.points.mean(0), np.sqrt(np.ptp(sample.points, 0).prod())
    distances = [np.linalg.norm(face.landmarks.mean(0) - center) / box_side for face in faces]
    return faces[np.argmin(distances)] if distances and min(distances) < 0.3 else None


def detect_sample_faces() -> Iterator[tuple[AflwSample, Face | None]]:
    for sample in load_samples():
        gray = cv2.cvtColor(cv2.imread(sample.path), cv2.COLOR_BGR2GRAY)
        yield sample, find_labelled_face(find_faces(gray), sample)


def score_samples() -> dict[str, tuple[float, float]]:
    """Return the detection rate and the mean landmark error for each yaw range."""
    yaw_error_pairs = [
        (
            abs(sample.pitch_yaw_roll_deg[1]),
            compute_landmark_error(face.landmarks, sample.points) if face else np.nan,
        )
        for sample, face in detect_sample_faces()
    ]
    yaws_deg, errors = np.transpose(yaw_error_pairs)
    ranges = {"all": (0, 100), "0-30": (0, 30), "30-60": (30, 60), "over 60": (60, 100)}
    errors_by_range = {
        name: errors[(yaws_deg >= low) & (yaws_deg < high)] for name, (low, high) in ranges.items()
    }
    return {
        name: (np.isfinite(range_errors).mean(), np.nanmean(range_errors))
        for name, range_errors in errors_by_range.items()
    }


if __name__ == "__main__":
    for yaw_range, (detection_rate, error) in score_samples().items():
        print(f"yaw {yaw_range:8} detected {detection_rate:6.1%}   landmark error {error:.2%}")
