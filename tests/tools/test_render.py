import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from streamface.imaging.landmarks import MIRROR_INDICES
from streamface.pose.angles import Pose
from streamface.pose.estimator import estimate_pose
from tools.render.avatars import convert_kit, write_archive
from tools.render.head_models import ICT_MODEL_NAME, load_head_model
from tools.render.heads import SyntheticHead, load_scanned_head
from tools.render.kit import load_kit
from tools.render.portraits import render_random_portrait
from tools.render.scene import Light, render_head, render_portrait

pytestmark = pytest.mark.usefixtures("shared_data")


@pytest.mark.parametrize("build_mesh", [lambda: SyntheticHead(1).build_mesh(), load_scanned_head])
def test_render_head_off_axis_returns_landmarks_that_match_coverage_and_pose(build_mesh):
    pose, background = Pose(-40, 15, 10), np.zeros((240, 320, 3), np.uint8)
    view = render_head(build_mesh(), pose, (300, -150, 1000), background)
    assert estimate_pose(np.column_stack([view.landmarks, view.depth])).angle_to(pose) < 5
    x, y = view.landmarks.round().astype(int).T
    assert view.coverage[y, x].mean() > 0.9
    assert not background.any()


def test_portrait_marks_occluded_landmarks_and_follows_the_light_direction():
    mesh = SyntheticHead(1).build_mesh()
    assert list(render_portrait(mesh, Pose(80)).visible[[36, 45]]) == [False, True]
    side_lit = render_portrait(mesh, Pose(), light=Light(70, 0, ambient=0.1, shadows=True))
    assert side_lit.visible.all()
    assert side_lit.image[50:90, 35:55].mean() > 1.5 * side_lit.image[50:90, 73:93].mean()


def test_load_kit_returns_mirror_symmetric_landmarks_with_the_jaw_in_order():
    kit = load_kit()
    landmarks = kit.neutral[kit.landmarks]
    np.testing.assert_allclose(landmarks[MIRROR_INDICES] * [-1, 1, 1], landmarks, atol=0.5)
    assert (np.diff(landmarks[:17, 0]) > 0).all()


@pytest.fixture
def work_directory(tmp_path):
    """An archive in which an ICT head also stands in for the avatars."""
    model = convert_kit(variant_count=1)
    write_archive(tmp_path, {"avatar": model, ICT_MODEL_NAME: model})
    return tmp_path


def test_build_mesh_moves_the_landmarks_with_the_expression(work_directory):
    model = load_head_model(work_directory, "avatar")
    y = model.build_mesh({"blink_left": 1, "jaw_open": 1}).landmarks[:, 1]
    assert y[41] - y[37] < 3 < y[46] - y[44]
    assert y[66] - y[62] > 12


def test_render_random_portrait_is_seeded_and_its_labels_match_the_image(work_directory):
    neutral_landmarks = load_head_model(work_directory, "avatar").build_mesh().landmarks
    for seed in range(20):
        gray, alpha, points, rotation = render_random_portrait(work_directory, seed)
        np.testing.assert_array_equal(gray, render_random_portrait(work_directory, seed).gray)
        x, y = points[:, :2].round().astype(int).T
        assert (alpha[y, x] > 0).mean() > 0.95
        fitted_rotation = Rotation.align_vectors(points - points.mean(0), neutral_landmarks)[
            0
        ].as_matrix()
        assert Pose.from_matrix(fitted_rotation).angle_to(Pose.from_matrix(rotation)) < 8
