import cv2
import numpy as np
import pytest

from streamface.face_shape import load_face_shape
from streamface.frame import Face
from streamface.imaging.image_buffer import ImageBuffer
from streamface.pose.angles import Pose
from streamface.recognition.crop_sampler import CropSampler
from streamface.recognition.quality import estimate_quality, find_quality_issue
from streamface.recognition.view import extract_view
from tests.support.recognition import detect_portrait_face


def make_mean_face(px_per_mm=1.0, roll=0.0, centre=(400, 400), **fields):
    shape = load_face_shape().mean_mm * px_per_mm
    rotation = np.array([[np.cos(roll), np.sin(roll)], [-np.sin(roll), np.cos(roll)]])
    points = shape[:, :2] @ rotation + centre
    fields = {"visible": np.ones(68, bool), "track": 0, "depth": shape[:, 2]} | fields
    return Face((*points.min(axis=0), *np.ptp(points, axis=0)), landmarks=points, **fields)


@pytest.mark.parametrize(("px_per_mm", "roll"), [(0.4, 0), (0.6, 2.5), (1.7, -0.6), (4, 0.3)])
def test_view_shape_matches_crop_at_any_scale_and_roll(px_per_mm, roll):
    face = make_mean_face(px_per_mm, roll)
    offsets = np.dstack(np.mgrid[:800, :800][::-1]) - face.landmarks[30]
    gaussian_blob = 255 * np.exp(-np.square(offsets / (6 * px_per_mm)).sum(axis=2))
    view = extract_view(face, ImageBuffer.from_array(gaussian_blob.round().astype(np.uint8)))
    moments = cv2.moments(view.crop[..., 0])
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert centre == pytest.approx(view.shape[30, :2], abs=0.1)
    assert view.shape[36:42, :2].mean(axis=0) == pytest.approx([38.3, 51.7], abs=3)


def test_extract_view_estimates_missing_depth_from_mean_face():
    shape = 1.5 * load_face_shape().mean_mm @ Pose(35, -15, 20).matrix().T
    image = ImageBuffer.from_array(np.zeros((800, 800), np.uint8))
    expected, estimated = (
        extract_view(Face((0, 0, 1, 1), landmarks=shape[:, :2] + 400, depth=depth), image)
        for depth in (shape[:, 2], None)
    )
    assert estimated.shape == pytest.approx(expected.shape, abs=0.01)


@pytest.mark.parametrize(
    ("fields", "expected_issue"),
    [
        ({}, None),
        ({"px_per_mm": 0.15}, "smaller than 32 px"),
        ({"yaw": 45, "pitch": 35}, "turned more than 50 degrees from the camera"),
        ({"visible": np.arange(68) < 45}, "occluded or partly outside the image"),
    ],
)
def test_find_quality_issue_reports_failed_criterion(fields, expected_issue):
    assert find_quality_issue(make_mean_face(**fields)) == expected_issue


def test_crop_sampler_bursts_after_track_starts_or_resumes():
    crop_sampler, image = CropSampler(), ImageBuffer.from_array(np.full((800, 800), 130, np.uint8))
    sample_times = []
    for t in [*np.arange(0, 10, 0.04), 10.3, *np.arange(10.6, 11.6, 0.04)]:
        face = make_mean_face()
        crop_sampler.sample_crops([] if t == 10.3 else [face], image, t)
        sample_times += [t] * (face.crop is not None)
    assert np.histogram(sample_times, [0, 1, 10, 10.61, 12])[0].tolist() == [6, 8, 1, 5]


def test_crop_sampler_samples_an_approaching_face_after_the_burst():
    crop_sampler, image = CropSampler(), ImageBuffer.from_array(np.full((800, 800), 130, np.uint8))
    sampled_sizes = []
    for index, px_per_mm in enumerate(np.geomspace(0.25, 0.6, 30)):
        crop_sampler.sample_crops([face := make_mean_face(px_per_mm)], image, index / 10)
        sampled_sizes += [max(face.box[2:])] * (face.crop is not None)
    assert len(sampled_sizes) > 9 and max(np.diff(np.log(sampled_sizes))) < 0.15


def test_quality_decreases_with_blur_and_is_zero_with_an_issue():
    sharp_face, blurred_face = detect_portrait_face(0), detect_portrait_face(0)
    blurred_face.crop = cv2.GaussianBlur(blurred_face.crop, (0, 0), 3)
    assert 0 < estimate_quality(blurred_face) < 0.6 * estimate_quality(sharp_face)
    assert estimate_quality(detect_portrait_face(0, yaw=80)) == 0
