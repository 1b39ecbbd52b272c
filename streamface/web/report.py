"""Renders source summaries as one self-contained HTML file, without scripts."""

import base64
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import jinja2

from streamface.web.source_summary import PoseSample, SourceSummary, TrackSummary

_ANGLE_NAMES = ("yaw", "pitch", "roll")
_TICK_STEPS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600)
_PLOT_WIDTH, _PLOT_HEIGHT = 1000, 200


@dataclass
class Axis:
    start_s: float
    end_s: float

    def to_percent(self, t: float) -> float:
        return round(100 * (t - self.start_s) / max(self.end_s - self.start_s, 1e-3), 3)

    def list_ticks(self) -> list[tuple[float, str]]:
        """Return each tick's position in percent, and its label. At most 5 fit a phone screen."""
        span_s = self.end_s - self.start_s
        step_s = next((step for step in _TICK_STEPS_S if span_s < 5 * step), span_s / 4)
        tick_indices = range(math.ceil(self.start_s / step_s), math.floor(self.end_s / step_s) + 1)
        return [
            (
                self.to_percent(tick_index * step_s),
                format_time(tick_index * step_s, with_tenths=step_s < 1),
            )
            for tick_index in tick_indices
        ]


class PersonSummary:
    """All tracks with one name or one person id, or one track that has neither."""

    def __init__(self, tracks: list[TrackSummary]) -> None:
        self.name = tracks[0].segment.name
        person_id = tracks[0].segment.person
        self.title = self.name or (
            f"Face {tracks[0].track_id}" if person_id is None else f"Person {person_id}"
        )
        self.spans = sorted(span for track in tracks for span in track.spans)
        self.files = [track.file for track in tracks if track.file]
        self.seen_s = sum(span.end_s - span.start_s for span in self.spans)
        self.axis = Axis(self.spans[0].start_s, max(span.end_s for span in self.spans))
        thumbnail_track = max(tracks, key=lambda track: track.thumbnail_score)
        self.thumbnail = base64.b64encode(thumbnail_track.thumbnail).decode()
        self.ranges = {
            name: (
                min(track.min_angles[index] for track in tracks),
                max(track.max_angles[index] for track in tracks),
            )
            for index, name in enumerate(_ANGLE_NAMES)
            if any(track.samples for track in tracks)
        }
        max_angle_deg = max(
            (abs(angle) for bounds in self.ranges.values() for angle in bounds), default=0
        )
        self.limit_deg = 15 * max(1, math.ceil(max_angle_deg / 15))
        self._tracks = tracks

    def build_svg_path(self, angle_name: str) -> str:
        """Return the SVG path of `angle_name` over time, with a gap between spans."""
        commands, angle_index = [], _ANGLE_NAMES.index(angle_name)
        for track in self._tracks:
            previous_sample: PoseSample | None = None
            for sample in track.samples:
                x = self.axis.to_percent(sample.t) * _PLOT_WIDTH / 100
                y = (1 - sample.angles[angle_index] / self.limit_deg) * _PLOT_HEIGHT / 2
                is_same_span = (
                    previous_sample is not None and previous_sample.span_index == sample.span_index
                )
                commands.append(f"L{x:.1f} {y:.1f}" if is_same_span else f"M{x:.1f} {y:.1f}h0")
                previous_sample = sample
        return "".join(commands)


def group_tracks_by_person(summary: SourceSummary) -> list[PersonSummary]:
    """Return the people in order of first appearance."""
    groups: dict[object, list[TrackSummary]] = {}
    for track in summary.finish():
        person_id = track.segment.person
        unnamed_key = ("track", track.track_id) if person_id is None else ("person", person_id)
        groups.setdefault(track.segment.name or unnamed_key, []).append(track)
    return [PersonSummary(tracks) for tracks in groups.values()]


def format_time(seconds: float, with_tenths: bool = False) -> str:
    whole_seconds, tenths = divmod(round(seconds * 10), 10)
    hours, minutes = divmod(whole_seconds // 60, 60)
    prefix = f"{hours}:{minutes:02}" if hours else str(minutes)
    return f"{prefix}:{whole_seconds % 60:02}" + (f".{tenths}" if with_tenths else "")


def _format_degrees(angle_deg: float) -> str:
    return f"{round(angle_deg)}°".replace("-", "\N{MINUS SIGN}")


def render_report(summaries: Iterable[SourceSummary]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_time"] = format_time
    environment.filters["format_degrees"] = _format_degrees
    sections = [
        (summary, group_tracks_by_person(summary), Axis(summary.start_s, summary.end_s))
        for summary in summaries
    ]
    return environment.get_template("report.html").render(
        sections=sections, plot_width=_PLOT_WIDTH, plot_height=_PLOT_HEIGHT
    )
