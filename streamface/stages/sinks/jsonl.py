"""Events as JSON Lines."""

import re

from streamface.events.schema import VERSION, encode_json_lines
from streamface.exporters.stage_outputs import TextStage
from streamface.frame import Frame, SourceStatus

_EVENT_LOG_START = re.compile(rb'\{"type":"[^"]+","v":%d,"source":' % VERSION)


class JsonlStage(TextStage):
    """Write the events to a file, one JSON object per line."""

    def open(self) -> None:
        self._open_output(log_pattern=_EVENT_LOG_START)

    def process(self, frame: Frame) -> None:
        self._output.write(frame.source, encode_json_lines(frame.events).decode())

    def stream_changed(self, status: SourceStatus) -> None:
        self._output.write(status.source, encode_json_lines(status.events).decode())
        self._output.stream_changed(status)
