"""Rotation extraction and error metrics shared by the pose evaluations."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import streamface
from streamface.events.schema import EventFace
from streamface.frame import Face
from streamface.pose.angles import Pose

MAX_OFFSET_DEG = 10


def to_rotations(faces: list[Face] | list[EventFace]) -> Rotation:
    return Rotation.from_matrix([Pose(face.yaw, face.pitch, face.roll).matrix() for face in faces])


def remove_offset(estimates: Rotation, labels: Rotation) -> tuple[Rotation, float]:
    """Remove a constant head-frame rotation, because datasets define the zero pose differently."""
    offset = (estimates.inv() * labels).mean()
    offset_deg = float(np.degrees(offset.magnitude()))
    if offset_deg > MAX_OFFSET_DEG:
        raise ValueError(
            f"the constant offset is {offset_deg:.1f}°; a difference in the datasets' zero pose "
            f"explains at most MAX_OFFSET_DEG ({MAX_OFFSET_DEG}°)"
        )
    return estimates * offset, offset_deg


def compute_angular_distances(first: Rotation, second: Rotation) -> np.ndarray:
    return np.degrees((first.inv() * second).magnitude())


def compute_euler_errors(estimates: Rotation, labels: Rotation, order: str = "YXZ") -> np.ndarray:
    """Return absolute Euler angle differences in degrees, indexed by sample and axis."""
    differences_deg = estimates.as_euler(order, degrees=True) - labels.as_euler(order, degrees=True)
    return np.abs((differences_deg + 180) % 360 - 180)


def extract_main_faces(video: Path) -> list[EventFace | None]:
    """Run the `single` pipeline on `video` and return each frame's largest face."""
    return [
        max(event.faces, key=lambda face: face.box[3], default=None)
        for event in streamface.analyze(video, pipeline="single")
        if event.type == "pose"
    ]
