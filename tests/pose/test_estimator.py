from itertools import product

import numpy as np
import pytest

from streamface import demo
from streamface.face_shape import load_face_shape
from streamface.frame import Face
from streamface.imaging.landmarks import MIRROR_INDICES
from streamface.pose.angles import Pose, compute_focal_length_px
from streamface.pose.estimator import PoseEstimator, estimate_pose

SHAPE = load_face_shape()
PERSON = SHAPE.mean_mm + np.tensordot(
    np.random.default_rng(0).normal(size=8), SHAPE.identity_mm[:8], 1
)
FRONTAL = Pose()


def make_face(pose=FRONTAL, shape=SHAPE.mean_mm, visible=None, position=(0, 0, 600), track=1):
    px_per_mm = compute_focal_length_px(640, 60) / position[2]
    points = (px_per_mm * shape @ pose.matrix().T).astype(np.float32)
    landmarks = points[:, :2] + px_per_mm * np.array(position[:2]) + [319.5, 239.5]
    visible = SHAPE.facing(pose.matrix()) if visible is None else visible
    return Face((0, 0, 1, 1), 1.0, track, landmarks, points[:, 2], visible)


def estimate_poses(faces):
    estimator = PoseEstimator()
    for index, face in enumerate(faces):
        estimator.update([face], 640, 480, index / 30)
    return [Pose(face.yaw, face.pitch, face.roll) for face in faces]


def make_half_plane_mask(direction, occluded_fraction=0.4):
    projections = SHAPE.mean_mm[:, :2] @ direction
    return projections > np.quantile(projections, occluded_fraction)


VISIBILITY_MASKS = [
    make_half_plane_mask(direction) for direction in [(1, 0), (-1, 0), (0, 1), (0, -1)]
]


def test_estimator_is_accurate_up_to_profile_at_any_in_plane_rotation():
    for yaw, pitch, in_plane_deg in product(
        (-100, -45, 0, 20, 90), (-60, 0, 35, 60), (0, 100, 180, -45)
    ):
        pose = Pose.from_matrix(Pose(roll=in_plane_deg).matrix() @ Pose(yaw, pitch).matrix())
        assert estimate_poses([make_face(pose)])[0].angle_to(pose) < 0.6


@pytest.mark.parametrize("pose", [Pose(90, 0, 60), Pose(-80, 40, 120), Pose(70, -30, -170)])
def test_estimator_is_accurate_for_combined_large_angles(pose):
    assert estimate_poses([make_face(pose)])[0].angle_to(pose) < 1


def test_estimator_keeps_pitch_and_roll_zero_in_yaw_sweep():
    yaws = np.linspace(-100, 100, 101)
    actual = np.array(estimate_poses([make_face(Pose(yaw)) for yaw in yaws]))
    assert actual == pytest.approx(np.outer(yaws, [1, 0, 0]), abs=0.4)


def test_estimate_pose_negates_yaw_and_roll_of_mirrored_shape():
    points = PERSON @ Pose(33, 12, -7).matrix().T
    mirrored_pose = estimate_pose(points[MIRROR_INDICES] * [-1, 1, 1])
    assert np.multiply(mirrored_pose, [-1, 1, -1]) == pytest.approx(estimate_pose(points), abs=0.05)


def test_estimator_returns_position_in_mm_without_affecting_angles():
    face = make_face(Pose(30, 10, 0), position=(-250, 120, 900))
    assert estimate_poses([face])[0] == pytest.approx((30, 10, 0), abs=0.3)
    assert face.position == pytest.approx((-250, 120, 900), abs=2)
    PoseEstimator(fov_deg=30).update([face], 640, 480, 0)
    assert face.position[2] == pytest.approx(900 * np.tan(np.pi / 6) / np.tan(np.pi / 12), rel=0.01)


@pytest.mark.parametrize("mode", range(5))
def test_estimator_is_invariant_to_expression(mode):
    pose = Pose(25, -10, 0)
    faces = [
        make_face(pose, PERSON + weight * SHAPE.expression_mm[mode])
        for weight in np.linspace(0, 3, 10)
    ]
    actual = estimate_poses(faces)
    assert actual[-1].angle_to(actual[0]) < 0.7
    assert faces[-1].position == pytest.approx(faces[0].position, abs=6)


@pytest.mark.parametrize("visible", VISIBILITY_MASKS)
def test_estimator_ignores_coordinates_of_occluded_landmarks(visible):
    pose, rng = Pose(15, 5, -8), np.random.default_rng(1)
    all_visible = np.ones(68, bool)
    faces = [
        make_face(pose, PERSON, visible if 3 <= index < 60 else all_visible) for index in range(80)
    ]
    for face in faces[3:60]:
        face.landmarks += ~visible[:, None] * rng.normal(30, 30, (68, 2))
    actual = estimate_poses(faces)
    assert max(actual[0].angle_to(other) for other in actual) < 0.1
    assert faces[50].position == pytest.approx(faces[0].position, abs=1)


@pytest.mark.parametrize("visible", VISIBILITY_MASKS)
def test_estimator_tracks_occluded_head_with_adapted_shape(visible):
    poses = [Pose(yaw, yaw / 3, -yaw / 4) for yaw in np.linspace(0, 45, 30)]
    faces = [make_face(pose, PERSON, visible) for pose in poses]
    for face in faces[1:]:
        face.landmarks[~visible] = faces[0].landmarks[~visible]
    unoccluded_poses = estimate_poses(
        [make_face(pose, PERSON, np.ones(68, bool)) for pose in poses]
    )
    assert max(map(Pose.angle_to, estimate_poses(faces), unoccluded_poses, strict=True)) < 0.3


def test_estimator_ramps_up_weight_of_reappearing_landmarks():
    faces = [make_face(visible=VISIBILITY_MASKS[0] | (not 5 <= index < 10)) for index in range(40)]
    for face in faces[10:]:
        face.landmarks[~VISIBILITY_MASKS[0], 1] += 4
    actual = estimate_poses(faces)
    assert (
        max(map(Pose.angle_to, actual, actual[1:], strict=False))
        < actual[0].angle_to(actual[-1]) / 2
    )


def test_estimator_recovers_from_pose_jumps_and_full_occlusion():
    poses = [Pose(-80, 20, 0), Pose(80, -30, 170), Pose(0, 0, 0), Pose(10, 0, 0)]
    faces = [make_face(pose) for pose in poses]
    faces[-1].visible = np.zeros(68, bool)
    assert max(map(Pose.angle_to, estimate_poses(faces), poses, strict=True)) < 1


def test_estimator_state_is_per_track_and_reset_by_remove_track():
    def estimate_second_pose(earlier_track, remove_track):
        estimator, face = PoseEstimator(), make_face(shape=PERSON, visible=VISIBILITY_MASKS[0])
        estimator.update([make_face(track=earlier_track)], 640, 480, 0)
        if remove_track:
            estimator.remove_track(earlier_track)
        estimator.update([face], 640, 480, 0.1)
        return face.yaw, face.pitch, face.roll

    assert (
        estimate_second_pose(2, remove_track=False)
        == estimate_second_pose(1, remove_track=True)
        != estimate_second_pose(1, remove_track=False)
    )


@pytest.mark.parametrize("invalid_landmarks", [np.zeros((68, 2)), np.full((68, 2), np.nan), None])
def test_estimator_skips_degenerate_landmarks_without_corrupting_track(invalid_landmarks):
    faces = [make_face(Pose(20)) for _ in range(3)]
    faces[1].landmarks, faces[1].depth = invalid_landmarks, np.zeros(68)
    actual = estimate_poses(faces)
    assert actual[1].yaw is None
    assert actual[2].angle_to(Pose(20)) < 0.5


def test_estimator_without_depth_matches_demo_ground_truth():
    ground_truth = np.load(demo.GROUND_TRUTH_PATH)
    for head_index in range(2):
        faces = [
            Face((0, 0, 1, 1), 1.0, 1, points)
            for points in ground_truth["landmarks"][:, head_index]
        ]
        errors = np.array(estimate_poses(faces)) - ground_truth["angles"][:, head_index]
        assert np.abs(errors - errors.mean(axis=0)).mean() < 3.5
