"""Pose on AFLW2000-3D and Pointing'04: python -m tools.evaluate.pose_stills."""

import csv

import numpy as np
from scipy.spatial.transform import Rotation

from streamface.detection.verification import find_faces
from streamface.frame import Face
from streamface.media.photos import read_photo
from streamface.pose.angles import Pose
from streamface.pose.estimator import PoseEstimator
from tools.evaluate.aflw import detect_sample_faces
from tools.evaluate.rotations import (
    compute_angular_distances,
    compute_euler_errors,
    remove_offset,
    to_rotations,
)
from tools.shared import DATA


def _estimate_rotations(faces: list[Face | None]) -> tuple[np.ndarray, Rotation]:
    detected_faces = [face for face in faces if face]
    # The image size affects only the position, which is not scored.
    PoseEstimator().update(detected_faces, 1, 1, 0.0)
    return np.array([face is not None for face in faces]), to_rotations(detected_faces)


def score_aflw2000() -> dict[str, float]:
    samples, faces = zip(*detect_sample_faces(), strict=True)
    is_detected, estimates = _estimate_rotations(list(faces))
    angles = np.array([sample.pitch_yaw_roll_deg for sample in samples])
    labels = Rotation.from_euler("XYZ", angles[is_detected] * [-1, 1, 1], degrees=True)
    is_profile = np.abs(angles[:, 1]) >= 60
    estimates, offset_deg = remove_offset(estimates, labels)
    pitch, yaw, roll = compute_euler_errors(estimates, labels, "XYZ")[
        ~is_profile[is_detected]
    ].mean(axis=0)
    return {
        "yaw under 60°: detected, %": 100 * is_detected[~is_profile].mean(),
        "yaw under 60°: mean error, °": (pitch + yaw + roll) / 3,
        "  yaw": yaw,
        "  pitch": pitch,
        "  roll": roll,
        "yaw over 60°: detected, %": 100 * is_detected[is_profile].mean(),
        "yaw over 60°: rotation angle, °": compute_angular_distances(estimates, labels)[
            is_profile[is_detected]
        ].mean(),
        "constant rotation removed, °": offset_deg,
    }


def score_pointing04() -> dict[str, float]:
    """Score on Pointing'04, whose labels are the directions subjects were asked to face."""
    directory = DATA / "pointing04"
    paths = {path.name: path for path in directory.rglob("*.jpg")}
    with (directory / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if abs(float(row["tilt_deg"])) <= 60]
    faces = []
    for row in rows:
        center = np.array([row["face_cx"], row["face_cy"]], float)
        candidates = [
            face
            for face in find_faces(read_photo(paths[row["file"].rpartition("/")[2]]).gray)
            if np.linalg.norm(face.landmarks.mean(axis=0) - center) < 0.6 * float(row["face_h"])
        ]
        faces.append(candidates[0] if candidates else None)
    is_detected, estimates = _estimate_rotations(faces)
    angles = np.array([(row["pan_deg"], row["tilt_deg"]) for row in rows], float)
    labels = Rotation.from_matrix([Pose(*pair).matrix() for pair in angles[is_detected]])
    errors = compute_euler_errors(estimates, labels)
    is_central = (np.abs(angles) <= [45, 30]).all(axis=1)
    scores = {}
    for name, mask in [
        ("pan ±45°, tilt ±30°", is_central),
        ("pan ±90°, tilt ±60°", is_central | True),
    ]:
        scores[f"{name}: detected, %"] = 100 * is_detected[mask].mean()
        scores[f"{name}: yaw error, °"] = errors[mask[is_detected], 0].mean()
        scores[f"{name}: pitch error, °"] = errors[mask[is_detected], 1].mean()
    return scores


if __name__ == "__main__":
    for title, score_dataset in [
        ("AFLW2000-3D", score_aflw2000),
        ("Pointing'04", score_pointing04),
    ]:
        print(title)
        for metric, value in score_dataset().items():
            print(f"  {metric:40}{value:6.2f}", flush=True)
