"""The Prometheus endpoint. Its metrics contain no names of people."""

import logging
from typing import Annotated

from msgspec import Meta

from streamface.errors import StreamfaceError, UsageError
from streamface.frame import Frame, SourceStatus
from streamface.graph.stage import Stage

log = logging.getLogger(__name__)


class MetricsStage(Stage):
    """Serve each source's state, frame counts, delay and time per stage to Prometheus."""

    needs = {"events"}
    shared = True
    port: Annotated[int, Meta(ge=0, le=65535, description="0 selects a free port.")] = 9464
    host: Annotated[str, Meta(description="The address to listen on.")] = "127.0.0.1"

    def open(self) -> None:
        from prometheus_client import start_http_server

        from streamface.exporters.prometheus import RunMetrics

        self._metrics = RunMetrics(self.context.sources)
        try:
            self._server, _ = start_http_server(self.port, self.host, self._metrics.registry)
        except UnicodeError:
            raise UsageError(
                f"'{self.host}' is not a valid host name. Correct metrics.host."
            ) from None
        except OSError as error:
            raise StreamfaceError(
                f"Cannot serve metrics on {self.host}:{self.port}: {error.strerror}. "
                "Choose another metrics.port or metrics.host."
            ) from None
        self.url = f"http://{self.host}:{self._server.server_port}/metrics"
        log.info("Metrics: %s", self.url)

    def process(self, frame: Frame) -> None:
        self._metrics.record_frame(frame)

    def stream_changed(self, status: SourceStatus) -> None:
        self._metrics.record_status(status)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
