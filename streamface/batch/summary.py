"""The rows of a batch's summary.csv."""

from collections.abc import Iterable
from pathlib import Path

from streamface.batch.job import JobResult
from streamface.exporters.csv_cells import format_text_cell

SUMMARY_FILE_NAME = "summary.csv"
HEADER = b"input,status,frames,frames_with_faces,tracks,names,events,note\n"


def format_row(path: Path, status: str, result: JobResult, events_path: str = "") -> str:
    counts = (result.frames, result.frames_with_faces, result.tracks)
    texts = ("; ".join(result.names), events_path, result.note)
    return ",".join(
        [format_text_cell(str(path)), status, *map(str, counts), *map(format_text_cell, texts)]
    )


def encode_summary(rows: Iterable[str]) -> bytes:
    return HEADER + "".join(f"{row}\n" for row in rows).encode(errors="replace")
