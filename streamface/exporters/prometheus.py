"""The Prometheus metrics of a run."""

import time
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from streamface.frame import Frame, SourceRecord, SourceStatus

_NAMESPACE = "streamface"
_DELAY_BUCKETS_S = (0.002, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class RunMetrics:
    def __init__(self, sources: Iterable[str]) -> None:
        self.registry = registry = CollectorRegistry()

        def create_counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(name, help_text, ["source", *labels], _NAMESPACE, registry=registry)

        def create_gauge(name: str, help_text: str) -> Gauge:
            return Gauge(name, help_text, ["source"], _NAMESPACE, registry=registry)

        self._source_up = create_gauge("source_up", "1 while the source is online.")
        self._face_count = create_gauge("faces", "Faces in the latest frame.")
        self._frame_count = create_counter("frames", "Frames analysed.")
        self._dropped_count = create_counter("dropped_frames", "Live frames dropped under load.")
        self._event_count = create_counter("events", "Events built.", "type")
        self._stage_s = create_counter("stage_seconds", "Time spent in a stage.", "stage")
        self._delay_s = Histogram(
            "delay_seconds",
            "Latency from a decoded frame to its events.",
            ["source"],
            _NAMESPACE,
            buckets=_DELAY_BUCKETS_S,
            registry=registry,
        )
        self._previous_dropped = dict.fromkeys(sources, 0)
        # Create each series now, so that a camera that never connects is reported as down.
        metrics = (self._source_up, self._face_count, self._frame_count, self._dropped_count)
        for source in self._previous_dropped:
            for metric in metrics:
                metric.labels(source)

    def record_frame(self, frame: Frame) -> None:
        source = frame.source
        self._count_events(frame)
        self._face_count.labels(source).set(len(frame.faces))
        self._frame_count.labels(source).inc()
        # `frame.wall` can come from another machine's clock, or from before a clock adjustment.
        self._delay_s.labels(source).observe(max(0.0, time.time() - frame.wall))
        if frame.dropped > self._previous_dropped[source]:
            self._dropped_count.labels(source).inc(frame.dropped - self._previous_dropped[source])
        self._previous_dropped[source] = frame.dropped
        for stage, milliseconds in frame.stage_ms.items():
            self._stage_s.labels(source, stage).inc(milliseconds / 1000)

    def record_status(self, status: SourceStatus) -> None:
        self._count_events(status)
        self._face_count.labels(status.source).set(0)
        self._source_up.labels(status.source).set(status.state == "online")

    def _count_events(self, record: SourceRecord) -> None:
        for event in record.events:
            self._event_count.labels(record.source, event.type).inc()
