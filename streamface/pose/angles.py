"""Head pose as Euler angles and as rotation matrices. Axes: x right, y down, z forward."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Pose(NamedTuple):
    """Degrees. Positive: nose to image left, nose up, clockwise in the image."""

    yaw: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0

    def matrix(self) -> np.ndarray:
        """Return the rotation matrix: SciPy's `from_euler("YXZ", [yaw, -pitch, roll])`."""
        yaw, pitch, roll = map(math.radians, self)
        cy, sy = math.cos(yaw), math.sin(yaw)
        cp, sp = math.cos(pitch), math.sin(pitch)
        cr, sr = math.cos(roll), math.sin(roll)
        return np.array(
            [
                [cy * cr - sy * sp * sr, -cy * sr - sy * sp * cr, sy * cp],
                [cp * sr, cp * cr, sp],
                [-sy * cr - cy * sp * sr, sy * sr - cy * sp * cr, cy * cp],
            ]
        )

    @classmethod
    def from_matrix(cls, rotation: np.ndarray) -> Pose:
        """Convert `rotation`, with pitch within ±90°. At gimbal lock, roll is set to 0."""
        (xx, _, xz), (yx, yy, yz), (zx, _, zz) = rotation.tolist()
        cos_pitch = math.hypot(yx, yy)
        if cos_pitch < 1e-7:
            yaw, roll = math.atan2(-zx, xx), 0.0
        else:
            yaw, roll = math.atan2(xz, zz), math.atan2(yx, yy)
        return cls(math.degrees(yaw), math.degrees(math.atan2(yz, cos_pitch)), math.degrees(roll))

    def to_camera_axes(self, position: Sequence[float] | np.ndarray) -> Pose:
        """Return this pose relative to the optical axis, instead of the ray to `position`.

        The result is invariant to translation of the head.
        """
        return Pose.from_matrix(ray_rotation(position) @ self.matrix())

    def recentered(self, neutral: Pose) -> Pose:
        """Return this pose in the coordinate frame of the head at `neutral`.

        Subtracting Euler angles instead would couple yaw into pitch and roll under a tilted camera.
        """
        return Pose.from_matrix(neutral.matrix().T @ self.matrix())

    def angle_to(self, other: Pose) -> float:
        """Return the geodesic distance between this rotation and `other`, in degrees."""
        chord = float(np.linalg.norm(self.matrix() - other.matrix())) / math.sqrt(8)
        return math.degrees(2 * math.asin(min(chord, 1.0)))


def ray_rotation(position: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the minimal rotation from the optical axis to the ray through `position`.

    Poses are relative to that ray: `ray_rotation(position) @ pose.matrix()` is the head's rotation
    in camera coordinates.
    """
    length = math.hypot(*position)
    x, y, z = (value / length for value in position)
    k = 1 / (1 + z)
    return np.array([[1 - x * x * k, -x * y * k, x], [-x * y * k, 1 - y * y * k, y], [-x, -y, z]])


def compute_focal_length_px(width: int, fov_deg: float) -> float:
    """Return the focal length for an image `width` in pixels and a horizontal `fov_deg`."""
    return width / 2 / math.tan(math.radians(fov_deg) / 2)
