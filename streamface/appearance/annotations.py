"""Reads landmark files: iBUG's `.pts`, and the `.asf` of the AAM-API and the IMM database."""

import re
from pathlib import Path

import numpy as np

from streamface.errors import StreamfaceError

ANNOTATION_SUFFIXES = frozenset({".pts", ".asf"})
MAX_POINTS = 500
# `.asf` is also a video container's suffix, and a video must not be read into memory.
MAX_FILE_BYTES = 1_000_000

_NUMBER_PATTERN = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_POINT_COUNT_PATTERN = re.compile(r"(?:n_points\s*:?\s*)?(\d{1,9})", re.ASCII | re.IGNORECASE)
_PTS_HEADER_PATTERN = re.compile(r"(version|image_size_[xy])\b.*|x\W+y", re.IGNORECASE)
_ASF_COLUMN_COUNT = 7


def read_points(path: Path, image_size: tuple[int, int], pts_origin: int = 1) -> np.ndarray:
    """Return (points, 2) zero-based pixel coordinates. `pts_origin` is the `.pts` index base."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file size is over the limit of {MAX_FILE_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        is_asf = path.suffix.lower() == ".asf"
        points = _parse_points(text, is_asf)
        points = points * image_size if is_asf else points - pts_origin
        _validate_bounds(points, image_size)
    except OSError as error:
        raise StreamfaceError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise StreamfaceError(f"Cannot use {path}: {error}. Correct or remove it.") from None
    return points


def _parse_points(text: str, is_asf: bool) -> np.ndarray:
    if "\0" in text:
        raise ValueError("the file is not UTF-8 text")
    declared_count: int | None = None
    points: list[list[float]] = []
    for line_number, raw_line in enumerate(text.splitlines(), start=1):
        line = raw_line.partition("#")[0].strip().strip("{}").strip()
        fields = _split_fields(line)
        if not fields or (not is_asf and _PTS_HEADER_PATTERN.fullmatch(line)):
            continue
        if (
            not points
            and declared_count is None
            and (count_match := _POINT_COUNT_PATTERN.fullmatch(" ".join(fields)))
        ):
            declared_count = int(count_match[1])
            continue
        is_point = len(fields) >= _ASF_COLUMN_COUNT if is_asf else len(fields) == 2
        if is_point and all(map(_NUMBER_PATTERN.fullmatch, fields)):
            coordinate_fields = fields[2:4] if is_asf else fields
            points.append([float(field.replace(",", ".")) for field in coordinate_fields])
        elif is_asf and (len(points) == declared_count or re.search(r"\.[a-zA-Z]\w+$", line)):
            continue  # The line that holds the image's file name.
        else:
            expected_layout = "path type x y point from to" if is_asf else "x y"
            raise ValueError(
                f"line {line_number} should be '{expected_layout}', but is {line[:40]!r}"
            )
    if declared_count not in (None, len(points)):
        raise ValueError(
            f"the header declares {declared_count} points, but the file has {len(points)}"
        )
    if not 3 <= len(points) <= MAX_POINTS:
        raise ValueError(f"the file has {len(points)} points, expected 3 to {MAX_POINTS}")
    return np.array(points)


def _split_fields(line: str) -> list[str]:
    """Split `line` into fields. Commas are decimal marks if any other separator is present."""
    fields = [field.strip(",") for field in line.replace(";", " ").replace('"', "").split()]
    return [field for field in (fields[0].split(",") if len(fields) == 1 else fields) if field]


def _validate_bounds(points: np.ndarray, image_size: tuple[int, int]) -> None:
    is_inside = ((points >= -1) & (points <= image_size)).all(axis=1)
    if is_inside.mean() < 0.5 or np.abs(points).max() > 3 * max(image_size):
        raise ValueError("the points are outside the {}x{} image".format(*image_size))
    if np.ptp(points, axis=0).max() < 4:
        raise ValueError("the points span less than 4 pixels, so their unit is probably wrong")
