"""A gallery that release 0.1.0's `enroll` wrote with `jets`, from the demo clip's two heads."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from streamface.enrolment.people import Enrolment
from streamface.illumination import model as illumination_model
from streamface.pose import generic as generic_pose
from streamface.recognition import jets
from streamface.recognition.gallery import GalleryStore
from streamface.recognition.recognizer import Recognizer
from streamface.recognition.view import extract_view
from tests.support.recognition import detect_portrait_face

RELEASED_GALLERY_PATH = Path(__file__).parent / "data/gallery_0.1.0_jets.db"
NAMES = ["Zoë", "李雷"]


@pytest.fixture
def gallery_path(tmp_path):
    return Path(shutil.copy(RELEASED_GALLERY_PATH, tmp_path))


def identify_demo_heads(gallery_path):
    faces = [detect_portrait_face(head, 8, track=head) for head in (0, 1)]
    Recognizer(gallery_path).identify_faces(faces, 0.0, is_still=True)
    return [face.name for face in faces]


def read_view_bytes(gallery, name):
    return [
        view.crop.tobytes() + view.shape.tobytes() + view.visible.tobytes()
        for view in gallery.read_views(name)
    ]


def test_recognizer_names_both_people_of_a_read_only_gallery(gallery_path):
    gallery_path.chmod(0o400)
    assert identify_demo_heads(gallery_path) == NAMES
    assert gallery_path.read_bytes() == RELEASED_GALLERY_PATH.read_bytes()
    assert list(gallery_path.parent.iterdir()) == [gallery_path]


def test_enrolment_stores_current_embeddings_and_keeps_every_view(gallery_path):
    matcher = jets.JetMatcher()
    with GalleryStore(gallery_path) as gallery:
        assert gallery.matcher != matcher.id
        original_views = [read_view_bytes(gallery, name) for name in NAMES]
    with Enrolment(gallery_path) as enrolment:
        result = enrolment.add("李雷", [extract_view(detect_portrait_face(1, 4))])
    assert (result.count, result.mismatches_existing_views, result.lookalikes) == (1, False, [])
    with GalleryStore(gallery_path) as gallery:
        matcher_id, embeddings = gallery.read_snapshot()
        assert matcher_id == matcher.id
        assert read_view_bytes(gallery, "Zoë") == original_views[0]
        assert read_view_bytes(gallery, "李雷")[:-1] == original_views[1]
        for name in NAMES:
            expected = matcher.embed_all(gallery.read_views(name)).ravel()
            np.testing.assert_allclose(embeddings[name], expected, rtol=1e-3, atol=1e-4)
    assert identify_demo_heads(gallery_path) == NAMES


@pytest.mark.parametrize(
    "module", [jets, illumination_model, generic_pose], ids=["jets", "illumination", "pose"]
)
def test_revision_changes_with_each_model_file(module, tmp_path, monkeypatch):
    original_id = jets.JetMatcher().id
    with np.load(module.MODEL_PATH) as archive:
        arrays = dict(archive)
    arrays[max(arrays, key=lambda name: arrays[name].size)].flat[0] += 1
    np.savez_compressed(tmp_path / "model.npz", **arrays)
    monkeypatch.setattr(module, "MODEL_PATH", tmp_path / "model.npz")
    assert jets.JetMatcher().id != original_id
