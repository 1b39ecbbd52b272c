"""Reloads a gallery's index when its file changes."""

import logging
import time
from concurrent.futures import Executor, Future
from functools import lru_cache
from pathlib import Path

from streamface.errors import StreamfaceError
from streamface.recognition.gallery import GalleryStore
from streamface.recognition.gallery_index import GalleryIndex
from streamface.recognition.matcher_registry import fetch_matcher
from streamface.recognition.sface import SFaceMatcher
from streamface.system.file_version import FileVersion, read_file_version

_POLL_INTERVAL_S = 0.5
_log = logging.getLogger(__name__)


class GalleryWatcher:
    """Holds the current `gallery_index` of the file at `path`, and reloads it on `executor`."""

    def __init__(
        self,
        path: Path,
        executor: Executor,
        may_be_missing: bool = False,
        dictionaries_path: Path | None = None,
    ) -> None:
        self._dictionaries_path = dictionaries_path
        self._path = path.expanduser()
        self._executor = executor
        self._file_version = read_file_version(self._path)
        if may_be_missing and not GalleryStore.exists(self._path):
            # The default matcher of a new gallery. Its network is not loaded for an empty index.
            self.gallery_index = GalleryIndex(SFaceMatcher())
        else:
            self.gallery_index = _load_index(self._path, self._file_version, dictionaries_path)
        self._pending_index: Future[GalleryIndex] | None = None
        self._poll_time_s = time.monotonic()

    def poll_file(self) -> bool:
        """Return whether this call replaced `gallery_index`."""
        if self._pending_index is None and time.monotonic() - self._poll_time_s >= _POLL_INTERVAL_S:
            self._poll_time_s = time.monotonic()
            if (file_version := read_file_version(self._path)) != self._file_version:
                self._file_version = file_version
                self._pending_index = self._executor.submit(self._reload_index, file_version)
        if self._pending_index is None or not self._pending_index.done():
            return False
        self.gallery_index, self._pending_index = self._pending_index.result(), None
        return True

    def _reload_index(self, file_version: FileVersion | None) -> GalleryIndex:
        """A missing or unreadable file gives an empty index: its people may have been erased."""
        try:
            return _load_index(self._path, file_version, self._dictionaries_path)
        except StreamfaceError as error:
            _log.warning("No faces are identified until the gallery is readable: %s", error)
            return GalleryIndex(self.gallery_index.matcher)


@lru_cache(maxsize=2)
def _load_index(
    path: Path, file_version: FileVersion | None, dictionaries_path: Path | None
) -> GalleryIndex:
    """`file_version` is only a cache key. All sources of a worker share the cached index."""
    with GalleryStore(path, retry_erasure=False) as gallery:
        fetch_matcher(gallery.matcher.name)
        return GalleryIndex.from_gallery(gallery, dictionaries_path)
