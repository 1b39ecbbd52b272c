import cv2
import numpy as np
import pytest

from streamface import demo
from streamface.cli.render_person import command
from streamface.detection.landmark_network import measure_landmarks
from streamface.enrolment.people import Enrolment
from streamface.errors import StreamfaceError
from streamface.imaging.roi import Roi
from streamface.pose.estimator import estimate_pose


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    path = tmp_path_factory.mktemp("gallery") / "people.db"
    with Enrolment(path, matcher="jets") as enrolment:
        enrolment.add_files("Ada", [demo.ENROLMENT_CLIP_PATH])
    return path


def run_render_person(*arguments):
    command.main([str(argument) for argument in arguments], standalone_mode=False)


def test_render_person_renders_the_requested_poses(gallery, tmp_path):
    poses = [(30, 0, 0), (-30, 0, 0), (0, 0, 20)]
    options = [f"--pose={yaw},{pitch},{roll}" for yaw, pitch, roll in poses]
    run_render_person("Ada", tmp_path / "Ada.PNG", "--gallery", gallery, *options)
    assert (tmp_path / "Ada.PNG").stat().st_mode & 0o777 == 0o600
    grid_image = cv2.imread(str(tmp_path / "Ada.PNG"), cv2.IMREAD_GRAYSCALE)
    for tile, pose in zip(np.hsplit(grid_image, 3), poses, strict=True):
        points = measure_landmarks(tile.copy(), Roi(128, 128, 240, 0)).points
        assert estimate_pose(points) == pytest.approx(pose, abs=12)


@pytest.mark.parametrize(
    ("name", "file_name", "pose", "message"),
    [
        ("Bob", "out.png", "0", "Bob"),
        ("Ada", "out.txt", "0", "must end in one of .png"),
        ("Ada", "out.png", "left", "is not YAW"),
        ("Ada", "out.png", "nan", "is not YAW"),
        ("Ada", "out.png", "0,80", "out of range"),
    ],
)
def test_render_person_rejects_invalid_arguments_without_writing(
    gallery, tmp_path, name, file_name, pose, message
):
    with pytest.raises(StreamfaceError, match=message):
        run_render_person(name, tmp_path / file_name, "--gallery", gallery, "--pose", pose)
    assert not list(tmp_path.iterdir())
