"""An in-memory search index of a gallery's embeddings."""

import logging
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from streamface.errors import StreamfaceError
from streamface.recognition.gallery import GalleryStore
from streamface.recognition.matcher import Matcher
from streamface.recognition.matcher_registry import load_matcher

_CANDIDATE_COUNT = 5
_log = logging.getLogger(__name__)


class GalleryMatch(NamedTuple):
    """The result of searching the gallery for one embedding."""

    similarities: dict[str, float]
    """By name, in descending order: the top candidates, and the search's `required_name`."""
    threshold_offset: float = 0.0
    """The threshold's correction for the quality of the probe and of the best person."""
    view_count: int = 1
    """The number of views that were pooled into the probe."""

    @property
    def name(self) -> str | None:
        return next(iter(self.similarities), None)

    @property
    def similarity(self) -> float | None:
        return next(iter(self.similarities.values()), None)


class GalleryIndex:
    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.people: dict[str, np.ndarray] = {}
        """Each person's embeddings, of shape (view_count, embedding_size)."""
        self._names: list[str] = []
        self._row_indices: dict[str, int] = {}
        self._search_keys = np.zeros((16, matcher.key_size), np.float32)

    @classmethod
    def from_gallery(cls, gallery: GalleryStore, dictionaries_path: Path | None = None) -> Self:
        """Embeddings that were stored with other weights are recomputed, in memory only."""
        matcher_id, people = gallery.read_snapshot()
        matcher = load_matcher(matcher_id.name, dictionaries_path)
        if matcher_id != matcher.id:
            if dictionaries_path is None:
                _log.info(
                    "Recomputing the embeddings of %s for this release. "
                    "`streamface gallery rebuild` stores them, so that runs start faster.",
                    gallery.path,
                )
            people = {name: matcher.embed_all(gallery.read_views(name)) for name in people}
        gallery_index = cls(matcher)
        for name, embeddings in people.items():
            if not embeddings.size or embeddings.size % matcher.embedding_size:
                raise StreamfaceError(
                    f"{gallery.path} is damaged: the embeddings of {name} have {embeddings.size} "
                    f"values, not a positive multiple of {matcher.embedding_size}. "
                    "Try `streamface gallery rebuild`"
                )
            gallery_index.add_embeddings(name, embeddings)
        return gallery_index

    def add_embeddings(self, name: str, embeddings: np.ndarray) -> None:
        """Append `embeddings` to those of a new or existing person."""
        embeddings = embeddings.reshape(-1, self.matcher.embedding_size)
        if name in self.people:
            embeddings = np.concatenate([self.people[name], embeddings])
        else:
            if len(self._names) == len(self._search_keys):
                self._search_keys = np.concatenate([self._search_keys, self._search_keys])
            self._row_indices[name] = len(self._names)
            self._names.append(name)
        self.people[name] = embeddings
        self._search_keys[self._row_indices[name]] = self.matcher.compute_search_key(embeddings)

    def find_matches(self, embedding: np.ndarray, required_name: str | None = None) -> GalleryMatch:
        """Select candidates by search key, and rank them and `required_name` by similarity."""
        person_count = len(self._names)
        key_scores = self._search_keys[:person_count] @ embedding[: self.matcher.key_size]
        candidate_count = min(_CANDIDATE_COUNT, person_count)
        rows = np.argpartition(key_scores, -candidate_count)[person_count - candidate_count :]
        names = {self._names[row] for row in rows}
        if required_name is not None and required_name in self.people:
            names.add(required_name)
        similarities = {
            name: self.matcher.compute_similarity(embedding, self.people[name]) for name in names
        }
        ranking = sorted(similarities.items(), key=lambda item: (-item[1], item[0]))
        if not ranking:
            return GalleryMatch({})
        best_embeddings = self.people[ranking[0][0]]
        return GalleryMatch(
            dict(ranking), self.matcher.get_threshold_offset(embedding, best_embeddings)
        )

    def get_threshold(self, match: GalleryMatch, attempt_count: int = 1) -> float:
        """The similarity that names `match`, given its quality and the gallery's size."""
        threshold = self.matcher.thresholds.get_identification_threshold(
            len(self.people), attempt_count
        )
        return threshold + match.threshold_offset

    def select_name(self, match: GalleryMatch, attempt_count: int = 1) -> str | None:
        """The best name, if it reaches the threshold and exceeds the second best by `margin`."""
        best_similarity, second_similarity, *_ = [*match.similarities.values(), -1.0, -1.0]
        threshold = max(
            self.get_threshold(match, attempt_count),
            second_similarity + self.matcher.thresholds.margin,
        )
        return match.name if best_similarity >= threshold else None
