"""The MQTT stage, tested against a real broker."""

import json
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import cv2
import jinja2
import numpy as np
import pytest
from paho.mqtt import client as paho

from streamface.errors import StreamfaceError, UsageError
from streamface.exporters.home_assistant import MqttTopics
from streamface.stages.sinks.mqtt import MqttStage
from tests.support.events import (
    FrameFactory,
    find_free_port,
    make_face,
    make_identity,
    make_track_end,
    make_track_start,
    open_stage,
    process_frames,
)
from tests.support.waiting import wait_until

AVAILABLE, PRESENT = "streamface/door/available", "streamface/door/present"


@pytest.fixture
def port():
    return find_free_port()


@pytest.fixture
def start_broker(find_program, port, tmp_path):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    @contextmanager
    def run_broker(settings="allow_anonymous true"):
        config = tmp_path / "mosquitto.conf"
        # As root, mosquitto would switch to a user who cannot read the test's files.
        config.write_text(f"user root\nlistener {port} 127.0.0.1\n{settings}\n")
        with subprocess.Popen([find_program("mosquitto"), "-c", config]) as process:
            try:
                wait_until(is_listening)
                yield
            finally:
                process.kill()

    return run_broker


@contextmanager
def subscribe_to_broker(port, on_message=None, topic="#"):
    """Yield a dictionary that is updated with the latest payload of each topic."""
    latest_payloads, client = {}, paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _, message: latest_payloads.update(
        {message.topic: message.payload}
    )
    if on_message:
        client.on_message = lambda _client, _, message: on_message(message)
    client.connect("127.0.0.1", port)
    client.subscribe(topic)
    client.loop_start()
    try:
        yield latest_payloads
    finally:
        client.disconnect()
        client.loop_stop()


def render_entity_states(latest_payloads):
    """Render each entity's state from the discovery messages, as Home Assistant does."""
    states = {}
    for topic, payload in list(latest_payloads.items()):
        if re.fullmatch(r"homeassistant/(binary_)?sensor(/[a-zA-Z0-9_-]+){2}/config", topic):
            config = json.loads(payload)
            if latest_payloads.get(config["availability_topic"]) == b"online":
                value = json.loads(latest_payloads[config["state_topic"]])
                template = jinja2.Template(config["value_template"])
                states[config["name"]] = template.render(value_json=value)
    return states


@pytest.mark.system
def test_mqtt_restores_home_assistant_presence_after_broker_restart(start_broker, port):
    factory, name = FrameFactory(live=True), "{{ Zoë/# }}"
    with start_broker(), subscribe_to_broker(port) as latest_payloads:
        stage = open_stage(MqttStage, live=True, host="127.0.0.1", port=port)
        process_frames(stage, factory.make_status("online"))
        empty_states = {"Occupancy": "OFF", "Faces": "0", "People": "nobody"}
        wait_until(lambda: render_entity_states(latest_payloads) == empty_states)
        process_frames(
            stage,
            factory.make_frame(
                make_face(), emit=[make_track_start(1), make_track_start(2), make_identity(1, name)]
            ),
        )
        wait_until(
            lambda: render_entity_states(latest_payloads)["People"] == f"{name}, 1 undecided"
        )
        assert json.loads(latest_payloads[PRESENT])["unknown"] == 0
        process_frames(stage, factory.make_frame(emit=[make_identity(2, None)]))
        two_face_states = {"Occupancy": "ON", "Faces": "2", "People": f"{name}, 1 unknown"}
        wait_until(lambda: render_entity_states(latest_payloads) == two_face_states)
        assert json.loads(latest_payloads["streamface/door/event/identity"])["track"] == 2
        assert "streamface/door/event/pose" not in latest_payloads
    process_frames(stage, factory.make_frame(emit=[make_track_end(2)]))
    with start_broker(), subscribe_to_broker(port) as latest_payloads:
        wait_until(
            lambda: (
                render_entity_states(latest_payloads)
                == two_face_states | {"Faces": "1", "People": name}
            )
        )
        process_frames(stage, factory.make_status("offline", "silence"))
        wait_until(lambda: latest_payloads[AVAILABLE] == b"offline")
        process_frames(
            stage,
            factory.make_status("online"),
            factory.make_frame(emit=[make_track_start(3), make_identity(3, name)]),
        )
        wait_until(
            lambda: latest_payloads[AVAILABLE] == b"online" and b"Zo" in latest_payloads[PRESENT]
        )
        stage.close()
        wait_until(lambda: latest_payloads[AVAILABLE] == b"offline")
        assert json.loads(latest_payloads[PRESENT])["names"] == []


@pytest.mark.system
@pytest.mark.parametrize("snapshot", [False, True])
def test_mqtt_sends_arrivals_and_sends_snapshots_only_on_request(start_broker, port, snapshot):
    factory, messages = FrameFactory(), []
    crop = np.full((112, 112, 3), (0, 0, 255), np.uint8)
    visit = {"state": "start", "person": 4, "name": "Ada", "track": 1}
    with start_broker(), subscribe_to_broker(port, messages.append):
        stage = open_stage(MqttStage, provided={"people"}, port=port, snapshot=snapshot)
        wait_until(lambda: messages)
        process_frames(
            stage,
            factory.make_frame(make_face(crop=crop)),
            factory.make_frame(make_face(name="Ada", person=4), emit=[("visit", visit)]),
            factory.make_frame(emit=[("visit", visit | {"state": "end"})]),
        )
        stage.close()
        wait_until(lambda: messages[-1].topic == AVAILABLE and messages[-1].payload == b"offline")
        with subscribe_to_broker(port) as retained_payloads:
            wait_until(lambda: {AVAILABLE, PRESENT} <= retained_payloads.keys())
    configs = {
        message.topic.split("/")[1]: json.loads(message.payload)
        for message in messages
        if message.topic.startswith("homeassistant/")
    }
    arrival_topic = configs["event"]["state_topic"]
    (arrival,) = [json.loads(item.payload) for item in messages if item.topic == arrival_topic]
    assert arrival == {"event_type": "known", "person": 4, "name": "Ada"}
    assert arrival["event_type"] in configs["event"]["event_types"]
    assert arrival_topic not in retained_payloads
    images = [message for message in messages if message.payload.startswith(b"\xff\xd8")]
    assert len(images) == ("image" in configs) == snapshot
    for image in images:
        assert image.topic == configs["image"]["image_topic"] not in retained_payloads
        pixels = cv2.imdecode(np.frombuffer(image.payload, np.uint8), cv2.IMREAD_COLOR)
        np.testing.assert_allclose(pixels, crop, atol=3)


def test_mqtt_snapshot_without_person_ids_is_rejected():
    with pytest.raises(UsageError, match="--with people"):
        open_stage(MqttStage, snapshot=True)


@pytest.mark.system
def test_mqtt_last_will_marks_killed_run_offline(start_broker, port):
    code = (
        "from streamface.stages.sinks.mqtt import MqttStage;"
        "from tests.support.events import *;"
        f"stage = open_stage(MqttStage, live=True, host='127.0.0.1', port={port});"
        "process_frames(stage, FrameFactory().make_status('online'));"
        "input()"
    )
    with (
        start_broker(),
        subscribe_to_broker(port) as latest_payloads,
        subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process,
    ):
        wait_until(lambda: latest_payloads.get(AVAILABLE) == b"online")
        process.kill()
        wait_until(lambda: latest_payloads[AVAILABLE] == b"offline")


@pytest.mark.system
def test_mqtt_rejects_invalid_password_on_open(
    start_broker, port, find_program, tmp_path, monkeypatch
):
    password_path = tmp_path / "passwords"
    subprocess.run(
        [find_program("mosquitto_passwd"), "-c", "-b", password_path, "ada", "s3cret"], check=True
    )
    options = {"live": True, "host": "127.0.0.1", "port": port, "username": "ada"}
    with start_broker(f"password_file {password_path}"):
        monkeypatch.setenv("STREAMFACE_MQTT_PASSWORD", "mistyped")
        with pytest.raises(StreamfaceError, match="STREAMFACE_MQTT_PASSWORD") as error_info:
            open_stage(MqttStage, **options)
        assert "mistyped" not in str(error_info.value)
        monkeypatch.setenv("STREAMFACE_MQTT_PASSWORD", "s3cret")
        open_stage(MqttStage, **options).close()


@pytest.mark.system
def test_mqtt_retries_unreachable_broker_only_for_live_source(start_broker, port, caplog):
    with pytest.raises(StreamfaceError, match=r"mqtt\.host"):
        open_stage(MqttStage, host="127.0.0.1", port=port)
    with closing(open_stage(MqttStage, live=True, host="127.0.0.1", port=port)) as stage:
        process_frames(stage, FrameFactory().make_status("online"))
        assert "Retrying" in caplog.text
        with start_broker(), subscribe_to_broker(port) as latest_payloads:
            wait_until(lambda: latest_payloads.get(AVAILABLE) == b"online")


@pytest.mark.system
def test_mqtt_logs_a_refused_login_when_the_broker_starts_late(start_broker, port, caplog):
    with (
        closing(open_stage(MqttStage, live=True, port=port)),
        start_broker("allow_anonymous false"),
    ):
        wait_until(lambda: "Not authorized" in caplog.text)
    assert "STREAMFACE_MQTT_PASSWORD" in caplog.text


@pytest.mark.system
def test_mqtt_undoes_the_late_last_will_of_an_earlier_run(start_broker, port):
    previous_client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    previous_client.will_set(AVAILABLE, b"offline", qos=1, retain=True)
    payloads = []
    with (
        start_broker(),
        subscribe_to_broker(port, lambda message: payloads.append(message.payload), AVAILABLE),
    ):
        previous_client.connect("127.0.0.1", port)
        wait_until(lambda: previous_client.loop() == 0 and previous_client.is_connected())
        with closing(open_stage(MqttStage, live=True, port=port)) as stage:
            process_frames(stage, FrameFactory().make_status("online"))
            wait_until(lambda: payloads == [b"online"])
            previous_client.socket().close()
            wait_until(lambda: payloads == [b"online", b"offline", b"online"])


def test_mqtt_client_id_is_kept_on_reconnection_and_differs_between_runs():
    def read_client_id(server):
        with server.accept()[0] as connection:
            return re.search(rb"\0\x16(streamface\w{12})", connection.recv(1000))[1]

    client_ids = []
    for connection_count in (2, 1):
        with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
            server.settimeout(60)
            futures = [pool.submit(read_client_id, server) for _ in range(connection_count)]
            with closing(open_stage(MqttStage, live=True, port=server.getsockname()[1])):
                client_ids += [future.result() for future in futures]
    assert client_ids[0] == client_ids[1] != client_ids[2]


def test_source_names_give_distinct_topics_without_wildcards():
    topics = {
        MqttTopics("streamface", source).presence_topic for source in ("a+b", "a#b", "a_b", "a\0b")
    }
    assert len(topics) == 4 and all(
        re.fullmatch(r"streamface/\w+/present", topic) for topic in topics
    )


def test_mqtt_error_names_host_option_for_invalid_host():
    with pytest.raises(UsageError, match=r"mqtt\.host"):
        open_stage(MqttStage, host="127.0..1")
