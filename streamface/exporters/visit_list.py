"""Visits as a table for terminals, as CSV or as JSON."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from streamface.exporters.csv_cells import format_text_cell
from streamface.people.visit_log import VisitRow
from streamface.system.terminal import escape_control_characters


class _ListedVisit(msgspec.Struct):
    visit: int
    person: int
    name: str | None
    source: str
    start: str
    end: str
    duration_s: float
    start_t: float
    end_t: float


def format_visit_table(visits: Sequence[VisitRow]) -> str:
    """The name is the last column, so that wide characters do not shift the others."""
    rows = [("start", "end", "person", "visit", "source", "name")]
    for visit in visits:
        start, end = (
            datetime.fromtimestamp(wall).isoformat(" ", "seconds")
            for wall in (visit.start_wall, visit.end_wall)
        )
        end = end.removeprefix(start[: len("YYYY-MM-DD ")])
        source, name = map(escape_control_characters, (visit.source, visit.name or ""))
        rows.append((start, end, str(visit.person), str(visit.id), source, name))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join(
        "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() + "\n" for row in rows
    )


def format_visit_csv(visits: Sequence[VisitRow]) -> str:
    header = ",".join(_ListedVisit.__struct_fields__) + "\n"
    return header + "".join(
        f"{row.visit},{row.person},{format_text_cell(row.name)},{format_text_cell(row.source)},"
        f"{row.start},{row.end},{row.duration_s},{row.start_t},{row.end_t}\n"
        for row in _convert_visits(visits)
    )


def format_visit_json(visits: Sequence[VisitRow]) -> str:
    """An array, with one visit per line."""
    lines = (msgspec.json.encode(row).decode() for row in _convert_visits(visits))
    return "[" + ",\n ".join(lines) + "]\n"


def _convert_visits(visits: Sequence[VisitRow]) -> Iterator[_ListedVisit]:
    for visit_id, person_id, name, source, start_wall, end_wall, start_t, end_t in visits:
        clock_times = _format_local_time(start_wall), _format_local_time(end_wall)
        stream_times = round(end_t - start_t, 3), round(start_t, 3), round(end_t, 3)
        yield _ListedVisit(visit_id, person_id, name, source, *clock_times, *stream_times)


def _format_local_time(wall: float) -> str:
    return datetime.fromtimestamp(wall).astimezone().isoformat(timespec="seconds")
