import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamface.pose.angles import Pose, compute_focal_length_px, ray_rotation

POSES = [Pose(*row) for row in np.random.default_rng(0).uniform(-1, 1, (200, 3)) * [179, 89, 179]]
NOSE, CROWN = [0, 0, -1], [0, -1, 0]


def test_pose_matrix_matches_scipy_and_round_trips():
    for pose in POSES:
        expected = Rotation.from_euler("YXZ", [pose.yaw, -pose.pitch, pose.roll], degrees=True)
        assert pose.matrix() == pytest.approx(expected.as_matrix())
        assert Pose.from_matrix(pose.matrix()) == pytest.approx(pose)


def test_pose_positive_angles_are_nose_left_nose_up_and_clockwise():
    assert (Pose(yaw=20).matrix() @ NOSE)[0] < 0
    assert (Pose(pitch=20).matrix() @ NOSE)[1] < 0
    assert (Pose(roll=20).matrix() @ CROWN)[0] > 0


@pytest.mark.parametrize("pitch", [90, -90])
def test_from_matrix_preserves_rotation_at_gimbal_lock(pitch):
    pose = Pose(25, pitch, -40)
    assert Pose.from_matrix(pose.matrix()).matrix() == pytest.approx(pose.matrix())


def test_recentered_returns_pure_yaw_under_tilted_camera():
    neutral_pose = Pose(10, 30, -5)
    observed_pose = Pose.from_matrix(neutral_pose.matrix() @ Pose(yaw=50).matrix())
    assert abs(observed_pose.pitch - neutral_pose.pitch) > 5
    assert observed_pose.recentered(neutral_pose) == pytest.approx((50, 0, 0), abs=1e-9)


def test_angle_to_equals_relative_rotation_magnitude():
    for first_pose, second_pose in zip(POSES, reversed(POSES), strict=True):
        relative_rotation = Rotation.from_matrix(first_pose.matrix().T @ second_pose.matrix())
        assert first_pose.angle_to(second_pose) == pytest.approx(
            np.degrees(relative_rotation.magnitude())
        )


def test_ray_rotation_is_minimal_rotation_onto_ray():
    for position in np.random.default_rng(1).uniform([-900, -900, 100], 900, (20, 3)):
        expected = Rotation.align_vectors(position, [0, 0, 1])[0]
        assert ray_rotation(position) == pytest.approx(expected.as_matrix())


def test_compute_focal_length_px_is_half_width_at_90_degrees():
    assert compute_focal_length_px(640, 90) == pytest.approx(320)
