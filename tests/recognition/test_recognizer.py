import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from unittest.mock import Mock

import numpy as np
import pytest

from streamface.enrolment.people import Enrolment
from streamface.enrolment.view_extraction import analyze_photo, select_dominant_face
from streamface.errors import StreamfaceError
from streamface.media.photos import read_photo
from streamface.recognition.gallery import GalleryStore, MatcherId
from streamface.recognition.jets import JetMatcher
from streamface.recognition.matcher_registry import load_matcher
from streamface.recognition.recognizer import Recognizer
from streamface.recognition.view import extract_view
from tests.support.recognition import detect_portrait_face
from tests.support.waiting import wait_until


@pytest.fixture
def gallery_path(tmp_path):
    with Enrolment(tmp_path / "people.db", "jets") as enrolment:
        enrolment.add("Ada", [extract_view(detect_portrait_face(0))])
    return tmp_path / "people.db"


def wait_for_names(recognizer, face):
    """Repeat a frame with `face` until the recognizer returns decisions."""
    decisions = wait_until(lambda: recognizer.identify_faces([copy.copy(face)], 0.0))
    return [decision.name for decision in decisions]


def test_recognizer_names_only_enrolled_face_in_still(gallery_path):
    faces = [
        detect_portrait_face(0, 4, track=0),
        detect_portrait_face(1, track=1),
        detect_portrait_face(0, track=2, yaw=80),
    ]
    decisions = Recognizer(gallery_path).identify_faces(faces, 0.0, is_still=True)
    assert {decision.track: decision.name for decision in decisions} == {0: "Ada", 1: None, 2: None}
    assert [face.name for face in faces] == ["Ada", None, None]


def test_recognizer_accepts_landmarks_without_depth_or_visibility(gallery_path):
    faces = [
        detect_portrait_face(head_index, 4, track=head_index, depth=None, visible=None)
        for head_index in (0, 1)
    ]
    Recognizer(gallery_path).identify_faces(faces, 0.0, is_still=True)
    assert [face.name for face in faces] == ["Ada", None]


def test_recognizer_with_executor_does_not_block_on_matcher(gallery_path, monkeypatch):
    release, original_embed = threading.Event(), JetMatcher.embed
    monkeypatch.setattr(
        JetMatcher, "embed", lambda *args: release.wait(60) and original_embed(*args)
    )
    recognizer, face = (
        Recognizer(gallery_path, ThreadPoolExecutor(1)),
        detect_portrait_face(0, track=0),
    )
    assert not any(recognizer.identify_faces([face], 0.0) for _ in range(50))
    release.set()
    assert wait_for_names(recognizer, face) == ["Ada"]
    recognizer.close()


@pytest.mark.parametrize("background", [False, True])
def test_recognizer_reloads_changed_gallery(tmp_path, background):
    path, face = tmp_path / "people.db", detect_portrait_face(0, track=0)
    with pytest.raises(StreamfaceError, match="no gallery"):
        Recognizer(path)
    executor = ThreadPoolExecutor(1) if background else None
    recognizer = Recognizer(path, executor, may_be_missing=True)
    assert recognizer.matcher_name == "sface"
    assert wait_for_names(recognizer, face) == [None]
    with Enrolment(path, "jets") as enrolment:
        enrolment.add("Ada", [extract_view(face)])
    assert wait_for_names(recognizer, face) == ["Ada"]
    with GalleryStore(path) as gallery:
        gallery.rename_person("Ada", "Eve")
    assert wait_for_names(recognizer, face) == ["Eve"]
    path.unlink()
    assert wait_for_names(recognizer, face) == [None]
    recognizer.close()


def test_jet_matcher_ignores_occluded_landmarks():
    matcher, view = load_matcher("jets"), extract_view(detect_portrait_face(0))
    enrolled = matcher.embed(view)[None]
    view.crop = view.crop.copy()
    view.crop[84:] = np.random.default_rng(0).integers(90, 200, view.crop[84:].shape)
    unmasked_similarity = matcher.compute_similarity(matcher.embed(view), enrolled)
    view.visible = view.visible & (view.shape[:, 1] < 78)
    assert matcher.compute_similarity(matcher.embed(view), enrolled) > unmasked_similarity + 0.05


@pytest.mark.parametrize("name", ["sface", "jets"])
def test_matcher_ranks_genuine_above_impostor_under_shadow(name, request):
    if name == "sface":
        request.getfixturevalue("shared_models")
    matcher = load_matcher(name)
    genuine, impostor = (
        matcher.embed(extract_view(detect_portrait_face(head_index)))[None] for head_index in (0, 1)
    )
    view = extract_view(detect_portrait_face(0))
    view.crop = (view.crop * np.geomspace(0.05, 0.6, 112)[:, None]).astype(np.uint8)
    probe = matcher.embed(view)
    assert matcher.compute_similarity(probe, genuine) > matcher.thresholds.retention
    assert (
        matcher.compute_similarity(probe, genuine)
        > matcher.compute_similarity(probe, impostor) + 0.1
    )


def test_jet_matcher_has_low_false_match_rate_within_one_studio(shared_data):
    matcher, directory = load_matcher("jets"), shared_data / "imm/images"
    enrolled_embeddings = []
    for person_id in range(1, 17):
        photos = sorted(directory.glob(f"{person_id:02}-[1-4]?.jpg"))
        images = [read_photo(photo) for photo in photos]
        views = [
            extract_view(select_dominant_face(analyze_photo(image), image), image)
            for image in images
        ]
        enrolled_embeddings.append(matcher.embed_all(views))
    impostor_similarities = [
        matcher.compute_similarity(probe, enrolled)
        for probes, enrolled in permutations(enrolled_embeddings, 2)
        for probe in probes
    ]
    assert np.mean(np.array(impostor_similarities) >= matcher.thresholds.base) <= 0.005


def test_recognizer_embeds_only_views_that_identification_needs(gallery_path, monkeypatch):
    embed = Mock(wraps=load_matcher("jets").embed)
    monkeypatch.setattr(JetMatcher, "embed", embed)
    recognizer, face = Recognizer(gallery_path), detect_portrait_face(0, track=0)
    for t in range(21):
        recognizer.identify_faces([face], t)
    assert face.name == "Ada"
    assert embed.call_count == 7  # At 0, 1, 3, 7, 11, 15 and 19 s.


@pytest.mark.parametrize("has_gallery", [False, True])
def test_recognizer_publishes_sface_embeddings(gallery_path, shared_models, has_gallery):
    recognizer = Recognizer(gallery_path if has_gallery else None, publishes_embeddings=True)
    template = detect_portrait_face(0, track=0)
    faces = [copy.copy(template) for _ in range(12)]
    faces[-1].appearance_changed = True
    decisions = [
        recognizer.identify_faces([face], 0.15 * index) for index, face in enumerate(faces)
    ]
    expected = load_matcher("sface").embed(extract_view(template))
    for face in (*faces[:4], faces[-1]):
        assert face.embedding @ expected == pytest.approx(1) and face.embedding_quality > 0.5
    assert not faces[-2].is_name_pending
    assert any(decisions) == has_gallery


def test_gallery_of_other_matcher_revision_works_without_a_rebuild(gallery_path):
    with GalleryStore(gallery_path) as gallery:
        gallery.rebuild_embeddings(MatcherId("jets", "old"), lambda views: np.ones(2))
    original_bytes = gallery_path.read_bytes()
    face = detect_portrait_face(0, 4, track=0)
    Recognizer(gallery_path).identify_faces([face], 0.0, is_still=True)
    assert face.name == "Ada"
    assert gallery_path.read_bytes() == original_bytes
    with Enrolment(gallery_path) as enrolment:
        enrolment.add("Ben", [extract_view(detect_portrait_face(1))])
    with GalleryStore(gallery_path) as gallery:
        assert gallery.matcher == load_matcher("jets").id
