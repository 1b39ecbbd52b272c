"""Resolves SOURCE arguments to named sources, without opening them."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from streamface.errors import StreamfaceError, UsageError
from streamface.media.urls import SCHEME, expand_variables, is_url, parse_url, redact_argument

type SourceKind = Literal["camera", "stream", "video", "images"]

IMAGE_SUFFIXES = frozenset({
    ".avif", ".bmp", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm",
    ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
})  # fmt: skip
VIDEO_SUFFIXES = frozenset({
    ".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".divx", ".dv", ".dvr-ms", ".f4v",
    ".flv", ".gif", ".h264", ".h265", ".hevc", ".ivf", ".m1v", ".m2t", ".m2ts", ".m2v", ".m4v",
    ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov", ".mp4", ".mpe", ".mpeg", ".mpg", ".mts", ".mxf",
    ".nut", ".ogv", ".qt", ".rm", ".rmvb", ".tod", ".ts", ".vob", ".webm", ".wmv", ".wtv", ".y4m",
})  # fmt: skip

# Over HTTP these are recordings. Cameras use the other video suffixes for endless streams.
_RECORDING_SUFFIXES = {".avi", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".webm", ".wmv"}
# As in go2rtc's /api/stream.mp4.
_ENDLESS_STEMS = ("stream", "live")
_CAMERA_LOCATION = re.compile(
    r"\d+|/dev/(video|v4l/).+|(v4l2|avfoundation|dshow|lavfi):.+", re.ASCII
)
_NAMED_ARGUMENT = re.compile(r"([\w-]+)=(.+)", re.DOTALL)


@dataclass(frozen=True)
class Source:
    """A camera, a network stream, a video file or a set of images."""

    name: str
    location: str = field(repr=False)
    """The value of `capture.source`. A URL can contain a password: show `label` instead."""
    kind: SourceKind

    @property
    def live(self) -> bool:
        return self.kind in ("camera", "stream")

    @property
    def path(self) -> str | None:
        """The local file or directory, if there is one."""
        return None if self.live or SCHEME.match(self.location) else self.location

    @property
    def label(self) -> str:
        """The location, without secrets."""
        return parse_url(self.location).redacted if SCHEME.match(self.location) else self.location


def resolve_sources(arguments: Iterable[str | int | os.PathLike[str]]) -> list[Source]:
    """Expand directories, and assign each source a unique name."""
    candidates: list[tuple[Source, bool]] = []
    for argument in map(str, arguments):
        name_match = None if os.path.exists(argument) else _NAMED_ARGUMENT.fullmatch(argument)
        sources = _expand_location(name_match[2] if name_match else argument)
        if name_match and len(sources) == 1:
            candidates.append((replace(sources[0], name=name_match[1]), True))
        else:
            prefix = f"{name_match[1]}-" if name_match else ""
            candidates += [
                (replace(source, name=prefix + source.name), False) for source in sources
            ]
    return _assign_unique_names(candidates)


def is_live(argument: str) -> bool:
    """Return whether a SOURCE argument is a camera or a stream, which need not exist."""
    name_match = _NAMED_ARGUMENT.fullmatch(argument)
    location = name_match[2] if name_match else argument
    is_url_or_camera = is_url(location) or _CAMERA_LOCATION.fullmatch(location)
    return bool(is_url_or_camera) and not os.path.isfile(argument) and parse_source(location).live


def parse_source(location: str) -> Source:
    """Return the source at `location`, with its default name. A directory is a set of images."""
    if is_url(location):
        location = expand_variables(location)
    if SCHEME.match(location):
        return _parse_url_source(location)
    path = Path(os.path.expanduser(location))
    if _CAMERA_LOCATION.fullmatch(location) and (
        location.startswith("/") or not os.path.exists(path)
    ):
        name = re.sub(r"^/dev/video|^(v4l2|avfoundation|dshow):|(?<=^lavfi):.*", "", location)
        return Source(sanitize_name(name.rpartition("/")[2]), location, "camera")
    if not location or not os.path.exists(path):
        raise StreamfaceError(
            f"There is no file or directory '{redact_argument(location)}'. "
            "Specify a video, an image, a directory, a camera index or a URL such as rtsp://host."
        )
    if path.is_dir():
        return Source(sanitize_name(Path(os.path.abspath(path)).name), str(path), "images")
    kind: SourceKind = "images" if path.suffix.lower() in IMAGE_SUFFIXES else "video"
    return Source(sanitize_name(path.stem), str(path), kind)


def list_media(directory: Path, suffixes: frozenset[str]) -> list[Path]:
    """Return the non-hidden files with one of `suffixes`, in natural order (2 before 10)."""
    try:
        entries = list(directory.iterdir())
        paths = [
            path
            for path in entries
            if path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file()
        ]
    except OSError as error:
        raise StreamfaceError(f"Cannot read the directory {directory}: {error.strerror}.") from None
    # Landmark files beside photos share their suffix with Windows Media.
    image_stems = {path.stem for path in entries if path.suffix.lower() in IMAGE_SUFFIXES}
    paths = [
        path for path in paths if path.suffix.lower() != ".asf" or path.stem not in image_stems
    ]
    return sorted(
        paths,
        key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name),
    )


def list_image_paths(source: Source) -> list[Path]:
    path = Path(source.location)
    return list_media(path, IMAGE_SUFFIXES) if path.is_dir() else [path]


def _expand_location(location: str) -> list[Source]:
    source = parse_source(location)
    if source.path is None or not Path(source.path).is_dir():
        return [source]
    sources = [parse_source(str(path)) for path in list_media(Path(source.path), VIDEO_SUFFIXES)]
    if list_image_paths(source):
        sources.append(source)
    if not sources:
        raise StreamfaceError(
            f"The directory {location} contains no videos or images. "
            "Subdirectories are not searched: list them, or use `streamface batch`."
        )
    return sources


def _parse_url_source(location: str) -> Source:
    if location.lower().startswith("file://"):
        from urllib.request import url2pathname

        return parse_source(url2pathname(location[len("file://") :]))
    url = parse_url(location)
    path = PurePosixPath(re.split("[?#]", url.path_and_query)[0])
    is_recording = path.suffix.lower() in _RECORDING_SUFFIXES and path.stem not in _ENDLESS_STEMS
    kind: SourceKind = "video" if is_recording and url.scheme in ("http", "https") else "stream"
    # Any part of the path can be a token, including the file name, so the name is the host.
    return Source(sanitize_name(url.host.strip("[]") or url.scheme), location, kind)


def sanitize_name(text: str) -> str:
    """Return `text` with only characters that are valid in topics and in portable file names."""
    name = re.sub(r'[/\\:*?"<>|\x00-\x1f\ud800-\udfff]', "_", text)
    return name if name.strip(". ") else "source"


def _assign_unique_names(candidates: list[tuple[Source, bool]]) -> list[Source]:
    # Names become file names, and some file systems ignore case.
    used_names: set[str] = set()
    for source in (source for source, has_explicit_name in candidates if has_explicit_name):
        if source.name.casefold() in used_names:
            raise UsageError(f"Two sources are named '{source.name}'. Source names must be unique.")
        used_names.add(source.name.casefold())
    name_counts: dict[str, int] = {}
    sources = []
    for source, has_explicit_name in candidates:
        name = source.name
        while not has_explicit_name and name.casefold() in used_names:
            name_counts[source.name] = name_counts.get(source.name, 1) + 1
            name = f"{source.name}-{name_counts[source.name]}"
        used_names.add(name.casefold())
        sources.append(replace(source, name=name))
    return sources
