"""Cuts between an enrolled person and impostors, with faces aligned against one background."""

import copy
from concurrent.futures import Future
from functools import partial
from itertools import islice

import cv2
import numpy as np
import pytest

import streamface
from streamface.enrolment.people import Enrolment
from streamface.enrolment.view_extraction import analyze_photo
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.imaging.landmarks import INNER
from streamface.media.files import read_clip
from streamface.recognition.recognizer import Recognizer
from streamface.recognition.view import extract_view
from tests.support.recognition import detect_portrait_face, read_portrait

FPS = 30
SHOT_FRAME_COUNT = 32


def align_images(images, target_image):
    """Warp `images` so that the first one's face lies on the face in `target_image`."""
    source, target = (
        analyze_photo(ImageBuffer.from_array(image))[0].landmarks[INNER]
        for image in (images[0], target_image)
    )
    warp, _ = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=50)
    size = target_image.shape[1::-1]
    return [cv2.warpAffine(image, warp, size, borderMode=cv2.BORDER_REPLICATE) for image in images]


def enrol_person(gallery_path, image, matcher):
    image_buffer = ImageBuffer.from_array(image)
    with Enrolment(gallery_path, matcher, download=False) as enrolment:
        enrolment.add("Host", [extract_view(analyze_photo(image_buffer)[0], image_buffer)])


def track_images(images):
    runner = SynchronousRunner("detect", "track", "pose", "normalize")
    for index, image in enumerate(images):
        yield runner.process_image(ImageBuffer.from_array(image), index / FPS).faces


class DelayedExecutor:
    """Runs each job after `delay_frames` calls of `advance_frame`, like a busy thread."""

    def __init__(self, delay_frames):
        self._queues = [[] for _ in range(delay_frames)]

    def submit(self, job, *arguments):
        future = Future()
        self._queues[-1].append((future, partial(job, *arguments)))
        return future

    def advance_frame(self):
        self._queues.append([])
        for future, job in self._queues.pop(0):
            if not future.cancelled():
                future.set_result(job())


def find_named_frames(frames, gallery_path, delay_frames):
    executor = DelayedExecutor(delay_frames)
    recognizer = Recognizer(gallery_path, executor if delay_frames else None)
    is_named = []
    for index, faces in enumerate(copy.deepcopy(frames)):
        executor.advance_frame()
        recognizer.identify_faces(faces, index / FPS)
        is_named.append(any(face.name for face in faces))
    return np.array(is_named)


def assert_only_enrolled_person_is_named(is_named):
    """Shots alternate, and the first shows the enrolled person."""
    shots = np.reshape(is_named, (-1, SHOT_FRAME_COUNT))
    assert not shots[1::2].any()
    assert shots[::2].mean() >= 0.8


@pytest.fixture(scope="module")
def rendered_images():
    """The impostor's face is blended into the enrolled person's head, at equal brightness."""
    enrolled_image, (impostor_image,) = (
        read_portrait(0),
        align_images([read_portrait(1)], read_portrait(0)),
    )
    hull = cv2.convexHull(detect_portrait_face(0).landmarks.astype(np.int32))
    mask = cv2.fillConvexPoly(np.zeros(enrolled_image.shape[:2], np.float32), hull, 1)
    impostor_image = cv2.convertScaleAbs(
        impostor_image, alpha=enrolled_image[mask > 0].mean() / impostor_image[mask > 0].mean()
    )
    mask = cv2.blur(mask, (9, 9))
    impostor_image = cv2.blendLinear(impostor_image, enrolled_image, mask, 1 - mask)
    return [
        image for image in (enrolled_image, impostor_image) * 2 for _ in range(SHOT_FRAME_COUNT)
    ]


@pytest.mark.parametrize("delay_frames", [0, 3])
def test_cut_between_rendered_faces_names_only_the_enrolled_person(
    tmp_path, rendered_images, delay_frames
):
    enrol_person(tmp_path / "people.db", read_portrait(0), "jets")
    frames = list(track_images(rendered_images))
    assert_only_enrolled_person_is_named(
        find_named_frames(frames, tmp_path / "people.db", delay_frames)
    )


def test_match_that_started_before_a_cut_is_discarded(tmp_path, rendered_images):
    enrol_person(tmp_path / "people.db", read_portrait(0), "jets")
    frames = list(track_images(rendered_images[SHOT_FRAME_COUNT - 2 : 2 * SHOT_FRAME_COUNT]))
    assert not find_named_frames(frames, tmp_path / "people.db", 3).any()


def test_sensor_noise_and_motion_do_not_set_appearance_changed():
    rng = np.random.default_rng(0)
    images = (np.roll(read_portrait(0), shift_px, axis=1) for shift_px in range(30))
    noisy = [cv2.convertScaleAbs(image + rng.normal(0, 6, image.shape)) for image in images]
    assert [face.appearance_changed for (face,) in track_images(noisy)][1:] == [False] * 29


@pytest.mark.system
@pytest.mark.parametrize("worker", [None, "main", "recognition"])
def test_cut_names_only_the_enrolled_person_in_any_worker(tmp_path, rendered_images, worker):
    enrol_person(tmp_path / "people.db", read_portrait(0), "jets")
    path, size = tmp_path / "cuts.avi", rendered_images[0].shape[1::-1]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FPS, size)
    for image in rendered_images:
        writer.write(image)
    writer.release()
    options = {"recognize.worker": worker} if worker else {}
    events = streamface.analyze(path, gallery=tmp_path / "people.db", options=options)
    poses = [event for event in events if event.type == "pose"]
    assert_only_enrolled_person_is_named([any(face.name for face in pose.faces) for pose in poses])


@pytest.mark.system
@pytest.mark.parametrize("enrolled_id", [2, 4, 7, 9])
def test_cuts_between_real_people_name_only_the_enrolled_person(
    tmp_path, shared_data, shared_models, enrolled_id
):
    def read_images(person_id):
        frames = read_clip(shared_data / f"zju_blinks/{person_id:06}M_FBN.mp4")
        return [image.bgr().copy() for _, image in islice(frames, 10, 10 + SHOT_FRAME_COUNT)]

    enrolled_images, images = read_images(enrolled_id), []
    for impostor_id in sorted(set(range(1, 11)) - {enrolled_id}):
        images += enrolled_images + align_images(read_images(impostor_id), enrolled_images[-1])
    enrol_person(tmp_path / "people.db", enrolled_images[0], "sface")
    frames = list(track_images(images))
    for delay_frames in (0, 3):
        assert_only_enrolled_person_is_named(
            find_named_frames(frames, tmp_path / "people.db", delay_frames)
        )
