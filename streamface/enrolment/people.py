"""Adds people to a gallery, and checks that the views under one name show one person."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from streamface.errors import StreamfaceError, UsageError
from streamface.media.sources import VIDEO_SUFFIXES
from streamface.models.downloads import SFACE, ModelUnavailableError
from streamface.recognition.gallery import GalleryStore, normalize_name
from streamface.recognition.gallery_index import GalleryIndex
from streamface.recognition.matcher_registry import fetch_matcher
from streamface.recognition.view import FaceView
from streamface.system.threads import map_in_threads


@dataclass
class EnrolmentResult:
    name: str
    count: int = 0
    """The number of views that were stored, excluding duplicates."""
    is_accepted: bool = False
    """Whether any view was usable, even a duplicate."""
    lookalikes: list[str] = field(default_factory=list)
    """Other people whom these views match. A face that matches both stays unidentified."""
    mismatches_existing_views: bool = False
    """The name was already enrolled, and none of these views matches its earlier ones."""
    skipped: list[tuple[Path, str]] = field(default_factory=list)


class _EmbeddedFile(NamedTuple):
    views: list[FaceView]
    embeddings: np.ndarray


class Enrolment:
    """Adds people to the gallery at `path`. A missing file is created with the first person."""

    def __init__(self, path: str | Path, matcher: str | None = None, download: bool = True) -> None:
        self._path = path
        if GalleryStore.exists(path):
            with GalleryStore(path) as gallery:
                if matcher not in (None, gallery.matcher.name):
                    raise UsageError(
                        f"{path} uses the {gallery.matcher.name} matcher: omit --matcher, or "
                        f"run `streamface gallery rebuild --matcher {matcher} --gallery {path}`"
                    )
                current_matcher = fetch_matcher(gallery.matcher.name, download)
                if gallery.matcher != current_matcher.id:
                    gallery.rebuild_embeddings(current_matcher.id, current_matcher.embed_all)
                self._gallery_index = GalleryIndex.from_gallery(gallery)
        else:
            try:
                self._gallery_index = GalleryIndex(fetch_matcher(matcher or SFACE.name, download))
            except ModelUnavailableError as error:
                if matcher:
                    raise
                raise ModelUnavailableError(
                    f"{error}. No gallery was created. `streamface enroll --matcher jets` needs no "
                    "download, but identifies people only on the camera that enrolled them"
                ) from error
        self.matcher = self._gallery_index.matcher
        self._gallery: GalleryStore | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._gallery:
            self._gallery.__exit__()

    def add(self, name: str, views: Sequence[FaceView]) -> EnrolmentResult:
        """Enrol views that are known to be of one person."""
        if not views:
            raise UsageError(f"cannot enrol {name}: views is empty")
        return self._store_views(
            EnrolmentResult(normalize_name(name)), views, self.matcher.embed_all(views)
        )

    def add_files(self, name: str, paths: Iterable[Path]) -> EnrolmentResult:
        """Enrol from photos and clips. Unusable files are listed in `skipped`, not raised."""
        (result,) = self.add_people([(name, list(paths))])
        return result

    def add_people(self, people: Sequence[tuple[str, Sequence[Path]]]) -> Iterator[EnrolmentResult]:
        """Yield the result of `add_files` for each name. A thread pool embeds the photos."""
        all_paths = (path for _, paths in people for path in paths)
        with closing(map_in_threads(self._embed_photo, all_paths)) as futures:
            for name, paths in people:
                result, files = EnrolmentResult(normalize_name(name)), {}
                for path, future in islice(futures, len(paths)):
                    try:
                        files[path] = future.result() or self._embed_file(path)
                    except StreamfaceError as error:
                        result.skipped.append((path, str(error)))
                yield self._store_consistent_files(result, files)

    def _embed_photo(self, path: Path) -> _EmbeddedFile | None:
        """Return None for a clip, which would delay Ctrl-C if it ran in a pool thread."""
        return None if path.suffix.lower() in VIDEO_SUFFIXES else self._embed_file(path)

    def _embed_file(self, path: Path) -> _EmbeddedFile:
        from streamface.enrolment.view_extraction import extract_views

        views = extract_views(path, self.matcher)
        return _EmbeddedFile(views, self.matcher.embed_all(views))

    def _store_consistent_files(
        self, result: EnrolmentResult, files: dict[Path, _EmbeddedFile]
    ) -> EnrolmentResult:
        """Store the views of `files`, except those of outliers. Store none for two identities."""
        keys = np.array(
            [self.matcher.compute_search_key(file.embeddings) for file in files.values()]
        )
        is_outlier = _find_outliers(keys, self.matcher.thresholds.retention)
        for path in list(compress(files, is_outlier)):
            result.skipped.append((path, "its face does not match those of the other files"))
            del files[path]
        if _has_two_clusters(keys[~is_outlier], self.matcher.thresholds.distinct):
            reason = "these files seem to show different people: specify only those of one"
            result.skipped += [(path, reason) for path in files]
            return result
        if not files:
            return result
        views = [view for file in files.values() for view in file.views]
        return self._store_views(
            result, views, np.concatenate([file.embeddings for file in files.values()])
        )

    def _store_views(
        self, result: EnrolmentResult, views: Sequence[FaceView], embeddings: np.ndarray
    ) -> EnrolmentResult:
        gallery_index, thresholds = self._gallery_index, self.matcher.thresholds
        threshold = thresholds.get_identification_threshold(len(gallery_index.people))
        matches = [
            gallery_index.find_matches(embedding, required_name=result.name).similarities
            for embedding in embeddings
        ]
        matched_names = {
            name
            for match in matches
            for name, similarity in match.items()
            if similarity >= threshold
        }
        result.lookalikes = sorted(matched_names - {result.name})
        if result.name in gallery_index.people:
            result.mismatches_existing_views = (
                max(match[result.name] for match in matches) < thresholds.retention
            )
        self._gallery = self._gallery or GalleryStore(self._path, create_for=self.matcher.id)
        new_embeddings = self._gallery.add_views(result.name, views, embeddings, self.matcher.id)
        if len(new_embeddings):
            gallery_index.add_embeddings(result.name, new_embeddings)
        result.count, result.is_accepted = len(new_embeddings), True
        return result


def _find_outliers(keys: np.ndarray, threshold: float) -> np.ndarray:
    """Return a mask of the search keys that do not match the sum of the others.

    Enrolling such a file would identify another person by this name.
    """
    no_outliers = np.zeros(len(keys), bool)
    if len(keys) < 3:
        return no_outliers
    other_sums = keys.sum(axis=0) - keys
    similarities = np.vecdot(keys, other_sums) / (np.linalg.norm(other_sums, axis=1) + 1e-12)
    median = np.median(similarities)
    return no_outliers if median < threshold else similarities < min(threshold, median / 2)


def _has_two_clusters(keys: np.ndarray, threshold: float) -> bool:
    """Whether the first principal component splits `keys` into two dissimilar clusters."""
    if len(keys) < 2:
        return False
    is_in_first = np.linalg.svd(keys - keys.mean(axis=0), full_matrices=False)[0][:, 0] > 0
    cross_similarities = keys[is_in_first] @ keys[~is_in_first].T
    return bool(cross_similarities.size and cross_similarities.mean() < threshold)
