"""Holds a recording's CSV rows on disk until their name and person id are final."""

import struct
from collections.abc import Callable, Set
from itertools import zip_longest
from pathlib import Path
from tempfile import SpooledTemporaryFile

from streamface.exporters.openface import RowParts, format_row
from streamface.frame import Frame
from streamface.people.segments import IdentitySegment, IdentitySegmenter

_RECORD_HEADER = struct.Struct("<iII")
"""The index of a row's segment, or -1 for none, and the byte lengths of the row's two parts."""
_MEMORY_LIMIT_BYTES = 1 << 20


class RowBackfiller:
    """Passes one source's rows to `write_text` in order, each with its segment's decisions.

    Rows wait while any of their segments may still change. Beyond 1 MiB they are spooled to an
    unnamed file in `spool_directory`, and memory holds only one small record per segment.
    `provided` is the run's stage outputs.
    """

    def __init__(
        self, write_text: Callable[[str], None], spool_directory: Path, provided_outputs: Set[str]
    ) -> None:
        self._write_text = write_text
        self._has_names, self._has_people = (
            "names" in provided_outputs,
            "people" in provided_outputs,
        )
        self._segmenter = IdentitySegmenter()
        self._spool = SpooledTemporaryFile(_MEMORY_LIMIT_BYTES, dir=str(spool_directory))  # noqa: SIM115
        self._segment_indices: dict[IdentitySegment, int] = {}
        self._pending_segments: set[IdentitySegment] = set()

    def add_rows(self, frame: Frame, rows: list[RowParts]) -> None:
        """`rows` has a row for each of `frame.faces`, or one row if there are none."""
        segments = self._segmenter.assign_segments(frame)
        self._pending_segments = set(filter(self._is_pending, {*self._pending_segments, *segments}))
        for segment, row in zip_longest(segments, rows):
            indices = self._segment_indices
            index = -1 if segment is None else indices.setdefault(segment, len(indices))
            head, tail = map(str.encode, row)
            self._spool.write(_RECORD_HEADER.pack(index, len(head), len(tail)) + head + tail)
        if not self._pending_segments:
            self._write_spooled_rows()

    def close(self) -> None:
        with self._spool:
            self._write_spooled_rows()

    def _is_pending(self, segment: IdentitySegment) -> bool:
        if segment.is_closed:
            return False
        if self._has_people:  # A person id lets a later name cover a stranger's rows.
            return segment.person is None or (self._has_names and segment.name is None)
        return segment.name is None and not segment.is_stranger

    def _write_spooled_rows(self) -> None:
        spool, segments = self._spool, list(self._segment_indices)
        spool.seek(0)
        while header := spool.read(_RECORD_HEADER.size):
            index, head_size, tail_size = _RECORD_HEADER.unpack(header)
            row = spool.read(head_size).decode(), spool.read(tail_size).decode()
            if index < 0:
                self._write_text(format_row(row, None, None))
            else:
                self._write_text(format_row(row, segments[index].name, segments[index].person))
        spool.seek(0)
        spool.truncate()
        self._segment_indices.clear()
