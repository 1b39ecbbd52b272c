"""Pose events as CSV rows with the columns of OpenFace 2, followed by streamface's."""

import math

from streamface.events.schema import EventFace, PoseEvent, encode_json
from streamface.exporters.csv_cells import format_text_cell
from streamface.imaging.landmarks import POINT_COUNT
from streamface.pose.angles import Pose, ray_rotation

_MEASUREMENT_COLUMNS = [
    *(f"pose_{component}" for component in ("Tx", "Ty", "Tz", "Rx", "Ry", "Rz")),
    *(f"{axis}_{index}" for axis in "xy" for index in range(POINT_COUNT)),
]
COLUMNS = [
    *("frame", "face_id", "timestamp", "confidence", "success"),
    *_MEASUREMENT_COLUMNS,
    *("yaw", "pitch", "roll", "name", "source", "file", "person"),
]
HEADER = ",".join(COLUMNS) + "\n"

type RowParts = tuple[str, str]
"""The cells before `name`, and those between `name` and `person`."""


def format_rows(event: PoseEvent) -> str:
    rows = format_row_parts(event)
    if not event.faces:
        return format_row(rows[0], None, None)
    return "".join(
        [
            format_row(row, face.name, face.person)
            for row, face in zip(rows, event.faces, strict=True)
        ]
    )


def format_row(row: RowParts, name: str | None, person: int | None) -> str:
    return f"{row[0]},{format_text_cell(name)},{row[1]},{'' if person is None else person}\n"


def format_row_parts(event: PoseEvent) -> list[RowParts]:
    """Format a row per face or, as OpenFace does, one row of zeros with `success` 0 if none."""
    assert event.frame is not None and event.t is not None
    frame_number, timestamp = event.frame + 1, round(event.t, 6)
    source_cells = f"{format_text_cell(event.source)},{format_text_cell(event.file)}"
    if not event.faces:
        zeros = [0] * len(_MEASUREMENT_COLUMNS)
        zero_cells = _format_number_cells([frame_number, 0, timestamp, 0, 0, *zeros])
        return [(f"{zero_cells},,,", source_cells)]
    rows = []
    for index, face in enumerate(event.faces):
        points = face.landmarks or [[math.nan, math.nan]] * POINT_COUNT
        numeric_values = [
            *(frame_number, index if face.track is None else face.track, timestamp, face.score, 1),
            *(face.position or [math.nan] * 3),
            *_compute_camera_angles_rad(face),
            *[point[0] for point in points],
            *[point[1] for point in points],
            *(face.yaw, face.pitch, face.roll),
        ]
        rows.append((_format_number_cells(numeric_values), source_cells))
    return rows


def _compute_camera_angles_rad(face: EventFace) -> list[float | None]:
    """Convert angles relative to the ray to the face into OpenFace's camera-axis R = Rx·Ry·Rz."""
    if face.yaw is None or face.pitch is None or face.roll is None:
        return [None] * 3
    rotation = Pose(face.yaw, face.pitch, face.roll).matrix()
    if face.position:
        rotation = ray_rotation(face.position) @ rotation
    (xx, xy, xz), (_, _, yz), (_, _, zz) = rotation.tolist()
    angles = math.atan2(-yz, zz), math.atan2(xz, math.hypot(xx, xy)), math.atan2(-xy, xx)
    return [round(angle, 5) for angle in angles]


def _format_number_cells(numeric_values: list[float | None]) -> str:
    # Many times faster than the csv module at printing floats.
    return encode_json(numeric_values)[1:-1].decode().replace("null", "")
