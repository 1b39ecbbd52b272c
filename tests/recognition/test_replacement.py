"""Identity switches: the person in a track changes, and the track continues."""

import copy
from functools import cache

import cv2
import numpy as np
import pytest

from streamface.enrolment.people import Enrolment
from streamface.enrolment.view_extraction import NoClearFaceError, extract_clip_views
from streamface.imaging.image_buffer import ImageBuffer
from streamface.recognition.crop_sampler import CropSampler
from streamface.recognition.matcher_registry import load_matcher
from streamface.recognition.recognizer import Recognizer
from streamface.recognition.thumbnail import compute_crop_thumbnail, compute_thumbnail, has_changed
from streamface.recognition.view import extract_view
from tests.support.recognition import detect_portrait_face, read_portrait

FPS = 25


@cache
def align_second_head():
    """Warp the second head onto the landmarks of the first."""
    warp, _ = cv2.estimateAffinePartial2D(
        detect_portrait_face(1).landmarks, detect_portrait_face(0).landmarks, method=cv2.LMEDS
    )
    size = read_portrait(0).shape[1::-1]
    return cv2.warpAffine(read_portrait(1), warp, size, borderMode=cv2.BORDER_REPLICATE)


def generate_dissolve(before_s, dissolve_s, after_s):
    for t in np.arange(0, before_s + dissolve_s + after_s, 1 / FPS):
        weight = np.interp(t, [before_s, before_s + dissolve_s], [0, 1])
        yield (
            t,
            ImageBuffer.from_array(
                cv2.addWeighted(read_portrait(0), 1 - weight, align_second_head(), weight, 0)
            ),
        )


@pytest.mark.parametrize("matcher", ["jets", "sface"])
@pytest.mark.parametrize("dissolve_s", [0.01, 0.5, 2])
def test_recognizer_removes_name_after_dissolve(tmp_path, request, matcher, dissolve_s):
    if matcher == "sface":
        request.getfixturevalue("shared_models")
    with Enrolment(tmp_path / "people.db", matcher, download=False) as enrolment:
        enrolment.add("Ada", [extract_view(detect_portrait_face(0, 4))])
    crop_sampler, recognizer = CropSampler(), Recognizer(tmp_path / "people.db")
    template, named_times = detect_portrait_face(0, track=0, crop=None), []
    for t, image in generate_dissolve(8, dissolve_s, 3):
        crop_sampler.sample_crops([face := copy.copy(template)], image, t)
        recognizer.identify_faces([face], t)
        named_times += [t] * (face.name == "Ada")
    assert len(named_times) >= 8 * FPS
    assert max(named_times) < 8 + dissolve_s + 0.35


def test_thumbnail_approximates_crop_thumbnail_and_distinguishes_heads():
    face = detect_portrait_face(0)
    thumbnail = compute_thumbnail(ImageBuffer.from_array(read_portrait(0)), face.landmarks)
    assert thumbnail @ compute_crop_thumbnail(face.crop) > 0.95
    assert not has_changed(thumbnail, compute_crop_thumbnail(detect_portrait_face(0, 2).crop))
    assert has_changed(thumbnail, compute_crop_thumbnail(detect_portrait_face(1).crop))


def test_clip_views_exclude_second_person_of_dissolve():
    matcher = load_matcher("jets")
    enrolled = matcher.embed_all(extract_clip_views(generate_dissolve(5, 0.5, 1), matcher))
    genuine, impostor = (matcher.embed(extract_view(detect_portrait_face(head))) for head in (0, 1))
    assert matcher.compute_similarity(impostor, enrolled) < matcher.thresholds.base
    assert matcher.compute_similarity(genuine, enrolled) > 0.5
    with pytest.raises(NoClearFaceError, match="several people"):
        extract_clip_views(generate_dissolve(3, 0.5, 3), matcher)
