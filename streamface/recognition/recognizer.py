"""Connects embedding and identification for one source."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any, NamedTuple

from streamface.frame import Face
from streamface.recognition.embedding import EmbeddedView, ViewEmbedder
from streamface.recognition.gallery_index import GalleryIndex, GalleryMatch
from streamface.recognition.gallery_watcher import GalleryWatcher
from streamface.recognition.identification import IdentityDecision, TrackIdentifier
from streamface.recognition.matcher_registry import fetch_matcher
from streamface.recognition.view_pool import ViewPool, add_to_pool

_PUBLISHED_MATCHER = "sface"
_MIN_PUBLISHED_WEIGHT = 3.9
"""With `publishes_embeddings`, the sum of the qualities to embed after each start or change."""
_MIN_VIEW_WEIGHT = 0.4
"""Limits that to 10 poor views."""


class _InlineExecutor(Executor):
    """Runs each job within `submit`, so that results do not depend on timing."""

    def submit[T](self, job: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(job(*arguments, **keywords))
        return future


class _SearchResult(NamedTuple):
    match: GalleryMatch
    pool: ViewPool | None = None


class _PendingMatch(NamedTuple):
    view: EmbeddedView
    match: Future[_SearchResult]


class Recognizer:
    """Identifies the faces of one source against the gallery at `gallery_path`.

    `executor` must run jobs one at a time, in order. With it, no call blocks on the matcher, and
    names arrive some frames later. `close` shuts it down.

    `publishes_embeddings` sets `embedding` on the faces. Then `gallery_path` may be None, which
    sets no names and returns no decisions.
    """

    def __init__(
        self,
        gallery_path: Path | None,
        executor: Executor | None = None,
        may_be_missing: bool = False,
        publishes_embeddings: bool = False,
        dictionaries_path: Path | None = None,
    ) -> None:
        self._executor = executor or _InlineExecutor()
        self._published_matcher = (
            fetch_matcher(_PUBLISHED_MATCHER) if publishes_embeddings else None
        )
        if gallery_path is None:
            self._watcher, gallery_index = None, GalleryIndex(fetch_matcher(_PUBLISHED_MATCHER))
        else:
            self._watcher = GalleryWatcher(
                gallery_path, self._executor, may_be_missing, dictionaries_path
            )
            gallery_index = self._watcher.gallery_index
        self._identifier = TrackIdentifier(gallery_index)
        # The only feedback between the steps. The graph is acyclic, so it keeps both in one
        # stage: without it, every sampled view would have to be embedded.
        self._embedder = ViewEmbedder(self._needs_embedding, self._executor)
        self._pending_matches: dict[int, _PendingMatch] = {}
        self._pools: dict[int, ViewPool | None] = {}
        self._published_weights: dict[int, float] = {}

    @property
    def matcher_name(self) -> str:
        return self._identifier.gallery_index.matcher.id.name

    def identify_faces(
        self, faces: list[Face], t: float, is_still: bool = False, scene_cut: bool = False
    ) -> list[IdentityDecision]:
        """Match the tracked faces that have a `crop`, set all names, and return new decisions."""
        identifier = self._identifier
        if self._watcher and self._watcher.poll_file():
            for track_id in list(self._pending_matches):
                self._cancel_match(track_id)
            identifier.replace_gallery_index(self._watcher.gallery_index)
        faces_by_id = {face.track: face for face in faces if face.track is not None}
        changed_ids = [
            track_id for track_id, face in faces_by_id.items() if face.appearance_changed
        ]
        for track_id in identifier.observe_tracks(
            faces_by_id, t, changed_ids, scene_cut or is_still
        ):
            self._cancel_match(track_id)
            self._published_weights.pop(track_id, None)
        for track_id, face in faces_by_id.items():
            if face.crop is None or track_id in self._pending_matches:
                continue
            if not self._start_match(track_id, face, t) and is_still:
                identifier.mark_unknown(track_id)
        for track_id, (view, match) in list(self._pending_matches.items()):
            if is_still or match.done():
                del self._pending_matches[track_id]
                gallery_match, self._pools[track_id] = match.result()
                identifier.record_match(track_id, gallery_match, view.quality, is_still)
                if self._published_matcher and track_id in faces_by_id:
                    self._publish_embedding(track_id, faces_by_id[track_id], view)
        decisions = identifier.assign_names(faces, is_still)
        if self._watcher is None:
            return []
        for track_id, face in faces_by_id.items():
            face.is_name_pending = identifier.is_name_pending(track_id)
        return decisions

    def remove_track(self, track_id: int) -> None:
        self._cancel_match(track_id)
        self._published_weights.pop(track_id, None)
        self._pools.pop(track_id, None)
        self._embedder.remove_track(track_id)
        self._identifier.remove_track(track_id)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _publish_embedding(self, track_id: int, face: Face, view: EmbeddedView) -> None:
        face.embedding = view.embeddings[_PUBLISHED_MATCHER].result()
        face.embedding_quality = view.quality
        if view.quality:
            weight = max(view.quality, _MIN_VIEW_WEIGHT)
            self._published_weights[track_id] = self._published_weights.get(track_id, 0) + weight

    def _needs_embedding(self, track_id: int, quality: float, t: float, is_changed: bool) -> bool:
        if self._identifier.needs_match(track_id, quality, t, is_changed):
            return True
        if self._published_matcher is None or not quality:
            return False
        if is_changed:
            self._published_weights.pop(track_id, None)
        return self._published_weights.get(track_id, 0) < _MIN_PUBLISHED_WEIGHT

    def _start_match(self, track_id: int, face: Face, t: float) -> bool:
        """Embed the face and search the gallery. Returns False if the view is skipped."""
        gallery_index = self._identifier.gallery_index
        candidates = (
            gallery_index.matcher if gallery_index.people else None,
            self._published_matcher,
        )
        matchers = {matcher.id: matcher for matcher in candidates if matcher}
        if (view := self._embedder.embed_face(face, t, matchers.values())) is None:
            return False
        current_name = self._identifier.get_name(track_id)
        match = self._executor.submit(
            _search_gallery, gallery_index, view, current_name, self._pools.get(track_id)
        )
        self._pending_matches[track_id] = _PendingMatch(view, match)
        return True

    def _cancel_match(self, track_id: int) -> None:
        if pending_match := self._pending_matches.pop(track_id, None):
            pending_match.match.cancel()
            for embedding in pending_match.view.embeddings.values():
                embedding.cancel()


def _search_gallery(
    gallery_index: GalleryIndex, view: EmbeddedView, current_name: str | None, pool: ViewPool | None
) -> _SearchResult:
    """An unnamed track is searched with all its views. A name is verified with `view` alone."""
    if not gallery_index.people:
        return _SearchResult(GalleryMatch({}))
    matcher = gallery_index.matcher
    embedding = view.embeddings[matcher.id.name].result()
    if current_name is not None or not matcher.can_pool:
        return _SearchResult(gallery_index.find_matches(embedding, required_name=current_name))
    pool = add_to_pool(pool, embedding, view.quality, matcher)
    return _SearchResult(
        gallery_index.find_matches(pool.embedding)._replace(view_count=pool.view_count), pool
    )
