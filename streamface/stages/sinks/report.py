"""The HTML report output."""

from typing import Annotated

from msgspec import Meta

from streamface.exporters.stage_outputs import TextOutput
from streamface.frame import Frame, SourceStatus
from streamface.graph.planning.paths import OUTPUT_PATH, has_source_placeholder
from streamface.graph.stage import Stage
from streamface.people.segments import IDENTITY_OUTPUTS


class ReportStage(Stage):
    """Write a single-file HTML report: a timeline of people, with thumbnails and pose plots."""

    needs = {"image", "landmarks"}
    uses = {"pose", "names"}
    shared = True
    side_branch = True
    manages_outputs = True
    path: Annotated[
        str | None, Meta(description="The HTML file. May contain {source}."), OUTPUT_PATH
    ] = None

    def enabled(self) -> bool:
        return bool(self.path)

    def open(self) -> None:
        from streamface.web.source_summary import SourceSummary

        assert self.path
        self._is_per_source = has_source_placeholder(self.path)
        self._output = TextOutput(self.path, self.context)
        has_identities = not IDENTITY_OUTPUTS.isdisjoint(self.context.provided)
        self._pending_summaries = {
            source: SourceSummary(source, has_identities) for source in self.context.sources
        }

    def process(self, frame: Frame) -> None:
        self._pending_summaries[frame.source].add_frame(frame)

    def stream_changed(self, status: SourceStatus) -> None:
        if status.is_final and status.source in self._pending_summaries:
            is_stopped_camera = status.live and status.state == "ended"
            self._pending_summaries[status.source].incomplete_reason = (
                None if is_stopped_camera else status.reason
            )
            if self._is_per_source:
                self._write_report([status.source])
        self._output.stream_changed(status)

    def close(self) -> None:
        try:
            if not self._is_per_source:
                self._write_report(list(self._pending_summaries))
        finally:
            self._output.close(self.run_failed)

    def _write_report(self, sources: list[str]) -> None:
        from streamface.web.report import render_report

        summaries = [self._pending_summaries.pop(source) for source in sources]
        if not any(summary.frames for summary in summaries):
            return
        for summary in summaries:
            if self.run_failed and not summary.incomplete_reason:
                summary.incomplete_reason = "the run failed."
            elif self.context.restarts and not summary.incomplete_reason:
                summary.incomplete_reason = "it begins when a worker was restarted."
        self._output.write(sources[0], render_report(summaries))
