"""The CSV output of poses and landmarks."""

from contextlib import ExitStack
from functools import partial

from streamface.events.schema import PoseEvent
from streamface.exporters import openface
from streamface.exporters.backfill import RowBackfiller
from streamface.exporters.files import translate_write_errors
from streamface.exporters.stage_outputs import TextStage
from streamface.frame import Frame, SourceStatus
from streamface.people.segments import IDENTITY_OUTPUTS


class CsvStage(TextStage):
    """Write a CSV file with OpenFace's pose and landmark columns: a row per face and frame."""

    timeout_s = 600.0  # One decision can release hours of spooled rows.

    def open(self) -> None:
        self._open_output(openface.HEADER)
        self._has_identities = not IDENTITY_OUTPUTS.isdisjoint(self.context.provided)
        self._backfillers: dict[str, RowBackfiller | None] = {}

    def process(self, frame: Frame) -> None:
        backfiller = self._get_backfiller(frame.source) if self._has_identities else None
        for event in frame.events:
            if not isinstance(event, PoseEvent):
                continue
            if backfiller:
                with translate_write_errors(str(self.path)):
                    backfiller.add_rows(frame, openface.format_row_parts(event))
            else:
                self._output.write(frame.source, openface.format_rows(event))

    def stream_changed(self, status: SourceStatus) -> None:
        if status.is_final:
            self._close_backfiller(status.source)
        if status.state == "ended":
            self._output.write(status.source, "")  # Writes the header of a source without frames.
        self._output.stream_changed(status)

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(super().close)
            for source in self._backfillers:
                stack.callback(self._close_backfiller, source)

    def _get_backfiller(self, source: str) -> RowBackfiller | None:
        """None for a live file, a pipe or standard output, whose readers need each row at once."""
        if source not in self._backfillers:
            directory = self._output.get_recording_directory(source)
            write_text = partial(self._output.write, source)
            self._backfillers[source] = (
                RowBackfiller(write_text, directory, self.context.provided) if directory else None
            )
        return self._backfillers[source]

    def _close_backfiller(self, source: str) -> None:
        if backfiller := self._backfillers.pop(source, None):
            with translate_write_errors(str(self.path)):
                backfiller.close()
