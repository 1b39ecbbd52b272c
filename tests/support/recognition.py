"""Recognition test data: the demo clip's two heads, and a matcher with controlled similarities."""

from functools import cache
from itertools import islice

import numpy as np

from streamface import demo
from streamface.enrolment.view_extraction import analyze_photo
from streamface.frame import Face
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.files import read_clip
from streamface.recognition.gallery import MatcherId
from streamface.recognition.matcher import Matcher, Thresholds
from streamface.recognition.view import FaceView, extract_view


class CosineMatcher(Matcher):
    id = MatcherId("cosine", "1")
    thresholds = Thresholds(base=0.5, per_decade=0.04, margin=0.1, retention=0.3)
    embedding_size = key_size = 8

    def embed(self, view):
        return view.shape.ravel()[:8]

    def compute_similarity(self, probe, enrolled):
        return float(probe @ self.compute_search_key(enrolled))


def make_random_view(seed):
    rng = np.random.default_rng(seed)
    crop = rng.integers(256, size=(112, 112, 3), dtype=np.uint8)
    return FaceView(crop, rng.random((68, 3), np.float32), rng.random(68) < 0.9)


@cache
def read_portrait(head_index, frame_index=0):
    """BGR pixels of one half of the demo clip, which contains one head."""
    pixels = next(islice(read_clip(demo.CLIP_PATH), frame_index, None))[1].bgr()
    return np.hsplit(pixels, 2)[head_index].copy()


def detect_portrait_face(head_index, frame_index=0, **overrides) -> Face:
    """Return a new `Face` with a crop, like the input of the `recognize` stage."""
    image = ImageBuffer.from_array(read_portrait(head_index, frame_index))
    face = max(analyze_photo(image), key=lambda face: face.score)
    face.crop = extract_view(face, image).crop
    for field, value in overrides.items():
        setattr(face, field, value)
    return face
