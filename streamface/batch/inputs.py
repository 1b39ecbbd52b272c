"""Finding an archive's recordings, each with a name that mirrors its path in the archive."""

import glob
import logging
import os
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from streamface.errors import StreamfaceError
from streamface.media.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_media
from streamface.media.urls import redact_argument

log = logging.getLogger(__name__)


class BatchInputs:
    """The paths that a batch's arguments match. Hidden directory entries are excluded."""

    def __init__(self, arguments: Iterable[str], output_directory: Path) -> None:
        self.recordings: dict[Path, Path] = {}
        """Maps each video and image directory to the relative name of its results."""
        self.ignored_inputs: dict[Path, str] = {}
        """Maps every other path to the reason for ignoring it."""
        self._output_directory = output_directory.resolve()
        self._match_count = 0
        for argument in map(os.path.expanduser, arguments):
            previous_count = self._match_count
            self._expand_argument(argument)
            if self._match_count == previous_count:
                raise StreamfaceError(
                    f"Found no videos or images at '{redact_argument(argument)}'. "
                    "Specify files, directories or a glob pattern."
                )
        for path in self.recordings:
            self.ignored_inputs.pop(path, None)

    def _expand_argument(self, argument: str) -> None:
        path = Path(argument)
        if path.is_dir():
            self._walk_directory(path, path)
        elif path.exists():
            self._add_recording(path, Path(path.stem))
        else:
            root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
            contains_output = root.resolve() in self._output_directory.parents
            for match in sorted(map(Path, glob.glob(argument, recursive=True))):
                if contains_output and match.resolve().is_relative_to(self._output_directory):
                    continue
                if match.is_dir():
                    self._walk_directory(match, root)
                elif match.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES and match.is_file():
                    self._add_recording(match, match.relative_to(root).with_suffix(""))
                else:
                    self._probe_file(match, root)

    def _walk_directory(self, start_directory: Path, root: Path) -> None:
        def report_error(error: OSError) -> None:
            self._ignore_unreadable(Path(error.filename), str(error.strerror))

        # Unlike `os.walk`, this lists a link to a directory among the files.
        for directory, subdirectories, file_names in start_directory.walk(on_error=report_error):
            subdirectories[:] = sorted(
                name
                for name in subdirectories
                if name[0] != "." and (directory / name).resolve() != self._output_directory
            )
            videos, images = (
                list_media(directory, suffixes) for suffixes in (VIDEO_SUFFIXES, IMAGE_SUFFIXES)
            )
            for video in videos:
                self._add_recording(video, video.relative_to(root).with_suffix(""))
            if images:
                is_root = directory == root
                name = Path(root.resolve().name) if is_root else directory.relative_to(root)
                self._add_recording(directory, name)
            paths = {directory / name for name in file_names if name[0] != "."}
            for path in sorted(paths.difference(videos, images)):
                self._probe_file(path, root)

    def _probe_file(self, path: Path, root: Path) -> None:
        from streamface.media.probe import is_video_file

        if path.is_dir():
            self.ignored_inputs[path.absolute()] = "Links to directories are not followed."
        elif not path.is_file():
            self._ignore_unreadable(path, "It is a broken link or a special file")
        elif not os.access(path, os.R_OK):
            self._ignore_unreadable(path, "Permission denied")
        elif is_video_file(path):
            self._add_recording(path, path.relative_to(root).with_suffix(""))
        else:
            self.ignored_inputs[path.resolve()] = "Not recognised as a video or an image."

    def _add_recording(self, path: Path, name: Path) -> None:
        self.recordings.setdefault(path.resolve(), name)
        self._match_count += 1

    def _ignore_unreadable(self, path: Path, reason: str) -> None:
        log.warning("Ignored %s: %s.", path, reason)
        self.ignored_inputs[path.absolute()] = f"{reason}."
