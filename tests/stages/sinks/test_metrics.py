from contextlib import closing
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamface.errors import StreamfaceError, UsageError
from streamface.exporters.prometheus import RunMetrics
from streamface.stages.sinks.metrics import MetricsStage
from tests.support.events import FrameFactory, make_face, make_identity, open_stage, process_frames


def test_metrics_endpoint_reports_each_source_without_names_of_people():
    source = 'the "front" door'
    factory = FrameFactory(source)
    with closing(open_stage(MetricsStage, (source, "silent"), port=0)) as stage:
        process_frames(
            stage,
            factory.make_status("online"),
            factory.make_frame(
                make_face(name="Ada"), emit=[make_identity(1, "Ada")], stage_ms={"track": 2}
            ),
            factory.make_frame(make_face(1), make_face(2), dropped=3, stage_ms={"track": 4}),
        )
        text = build_opener(ProxyHandler({})).open(stage.url).read().decode()
    values = {
        (sample.name.removeprefix("streamface_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert stage.url.startswith("http://127.0.0.1:") and "Ada" not in text
    assert (values["source_up", source], values["source_up", "silent"]) == (1, 0)
    assert values["frames_total", source] == values["delay_seconds_count", source] == 2
    assert (values["dropped_frames_total", source], values["faces", source]) == (3, 2)
    assert values["events_total", source, "identity"] == 1
    assert values["stage_seconds_total", source, "track"] == pytest.approx(0.006)


def test_delay_histogram_is_not_negative_when_the_source_clock_is_ahead():
    metrics, frame = RunMetrics(["door"]), FrameFactory().make_frame()
    frame.wall += 3600
    metrics.record_frame(frame)
    for name, expected in (("sum", 0), ("count", 1)):
        sample = f"streamface_delay_seconds_{name}"
        assert metrics.registry.get_sample_value(sample, {"source": "door"}) == expected


def test_metrics_error_names_port_option_when_port_is_in_use():
    with (
        closing(open_stage(MetricsStage, port=0)) as first_stage,
        pytest.raises(StreamfaceError, match=r"metrics\.port"),
    ):
        open_stage(MetricsStage, port=urlsplit(first_stage.url).port)


def test_metrics_error_names_host_option_for_invalid_host():
    with pytest.raises(UsageError, match=r"metrics\.host"):
        open_stage(MetricsStage, host="127.0..1")
