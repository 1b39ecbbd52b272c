"""A gallery that release 0.1.0's `enroll` wrote with `sface`, from the demo clip's two heads."""

import shutil
import zlib
from pathlib import Path

import pytest

from streamface.recognition.gallery import GalleryStore
from streamface.recognition.recognizer import Recognizer
from tests.support.recognition import detect_portrait_face

# The CRC-32 of each view's pixels, shape and visibility.
VIEW_CHECKSUMS = {"Zoë": [4055539022, 2830806301], "李雷": [2393645360]}


@pytest.fixture
def gallery_path(tmp_path):
    return Path(shutil.copy(Path(__file__).parent / "data/gallery_0.1.0.db", tmp_path))


def read_view_checksums(gallery):
    return {
        name: [
            zlib.crc32(view.crop.tobytes() + view.shape.tobytes() + view.visible.tobytes())
            for view in gallery.read_views(name)
        ]
        for name in gallery.get_view_counts()
    }


def test_gallery_reads_every_view_and_leaves_the_file_unchanged(gallery_path):
    original = gallery_path.read_bytes()
    with GalleryStore(gallery_path) as gallery:
        assert read_view_checksums(gallery) == VIEW_CHECKSUMS
        matcher, embeddings = gallery.read_snapshot()
    assert matcher.name == "sface"
    assert {name: rows.size for name, rows in embeddings.items()} == {"Zoë": 256, "李雷": 128}
    assert gallery_path.read_bytes() == original


def test_remove_keeps_the_other_persons_views(gallery_path):
    with GalleryStore(gallery_path) as gallery:
        gallery.remove_people("李雷")
        assert read_view_checksums(gallery) == {"Zoë": VIEW_CHECKSUMS["Zoë"]}


def test_recognizer_names_both_people_without_a_rebuild(gallery_path, shared_models):
    faces = [detect_portrait_face(head, 2, track=head) for head in (0, 1)]
    Recognizer(gallery_path).identify_faces(faces, 0.0, is_still=True)
    assert [face.name for face in faces] == ["Zoë", "李雷"]
