"""Step 2 of recognition: embeds sampled views, without access to the gallery or to names."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from streamface.frame import Face
from streamface.recognition.matcher import Matcher
from streamface.recognition.quality import estimate_quality
from streamface.recognition.thumbnail import compute_crop_thumbnail, has_changed
from streamface.recognition.view import extract_view

type EmbeddingPolicy = Callable[[int, float, float, bool], bool]
"""Maps a view's track id, quality, t and is_changed to whether to embed it."""


class EmbeddedView(NamedTuple):
    embeddings: dict[str, Future[np.ndarray]]
    """By matcher name."""
    quality: float


class ViewEmbedder:
    """Embeds, on `executor`, those views of one source that `policy` selects."""

    def __init__(self, policy: EmbeddingPolicy, executor: Executor) -> None:
        self._policy = policy
        self._executor = executor
        self._thumbnails: dict[int, np.ndarray] = {}
        """The thumbnail of each track's last selected view."""

    def embed_face(self, face: Face, t: float, matchers: Iterable[Matcher]) -> EmbeddedView | None:
        """Start embedding a tracked face that has a `crop`. None if the policy skips it."""
        assert face.track is not None and face.crop is not None
        quality = estimate_quality(face)
        thumbnail = compute_crop_thumbnail(face.crop)
        is_changed = has_changed(self._thumbnails.get(face.track), thumbnail)
        if not self._policy(face.track, quality, t, is_changed):
            return None
        self._thumbnails[face.track] = thumbnail
        view = extract_view(face)
        embeddings = {
            matcher.id.name: self._executor.submit(matcher.embed, view) for matcher in matchers
        }
        return EmbeddedView(embeddings, quality)

    def remove_track(self, track_id: int) -> None:
        self._thumbnails.pop(track_id, None)
