from pathlib import Path

import cv2
import numpy as np
import pytest

from streamface import demo
from streamface.frame import Face, Frame
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.files import read_clip
from streamface.sparse.views import ViewModel

FORMAT_1_MODEL_PATH = Path(__file__).parents[1] / "models/format_1/coarse_pose.npz"
MODEL_OPTIONS = [{}, {"method": "dlsr"}, {"model": str(FORMAT_1_MODEL_PATH)}]


def classify_boxes(samples, **options):
    """Return the stage's `extra.view` for each (grey image, box) in `samples`."""
    runner = SynchronousRunner(
        "coarse_pose", options={f"coarse_pose.{key}": value for key, value in options.items()}
    )
    views = []
    for index, (gray, box) in enumerate(samples):
        frame = Frame("input", index, 0.0, image=ImageBuffer.from_array(gray), faces=[Face(box)])
        views.append(runner.process_frame(frame).faces[0].extra["view"])
    runner.close()
    return views


@pytest.fixture(scope="module")
def face_samples():
    """Both heads of the demo clip, in the bounds of their ground-truth landmarks."""
    landmarks = np.load(demo.GROUND_TRUTH_PATH)["landmarks"].astype(float)
    return [
        (image.gray.copy(), (*points.min(0), *np.ptp(points, axis=0)))
        for index, (_, image) in enumerate(read_clip(demo.CLIP_PATH))
        if index % 10 == 0
        for points in landmarks[index]
    ]


@pytest.fixture(scope="module")
def non_face_samples():
    """Smoothed noise at several scales, a constant image, a gradient and a checkerboard."""
    rng, (y, x) = np.random.default_rng(0), np.indices((96, 96))
    images = [cv2.resize(rng.uniform(0, 255, (side, side)), (96, 96)) for side in range(4, 41)]
    images += [0 * x + 128, 2 * x, (x // 12 + y // 12) % 2 * 255]
    return [(image.astype(np.uint8), (24, 24, 48, 48)) for image in images]


@pytest.mark.parametrize("options", MODEL_OPTIONS)
def test_coarse_pose_labels_faces(face_samples, options):
    assert classify_boxes(face_samples, **options).count(None) <= 0.05 * len(face_samples)


@pytest.mark.parametrize("options", MODEL_OPTIONS)
def test_coarse_pose_gives_non_faces_no_view(non_face_samples, options):
    assert classify_boxes(non_face_samples, **options).count(None) >= 0.9 * len(non_face_samples)


@pytest.mark.parametrize("options", MODEL_OPTIONS)
def test_coarse_pose_labels_every_box_without_reject_non_faces(non_face_samples, options):
    assert None not in classify_boxes(non_face_samples, reject_non_faces=False, **options)


def test_view_model_keeps_its_verifier_through_save_and_load(tmp_path):
    model = ViewModel.load()
    model.save(tmp_path / "copy.npz")
    for name, actual in vars(ViewModel.load(tmp_path / "copy.npz").verifier).items():
        np.testing.assert_array_equal(actual, getattr(model.verifier, name))
