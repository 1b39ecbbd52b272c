import socket
import struct

import pytest
from scipy.spatial.transform import Rotation

from streamface.errors import UsageError
from streamface.stages.sinks.opentrack import OpentrackStage
from tests.support.events import FrameFactory, make_face, open_stage, process_and_close
from tests.support.waiting import TIMEOUT_S


def receive_packets(frames, packet_count, sources=("door",)):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(TIMEOUT_S)
        process_and_close(
            open_stage(OpentrackStage, sources, port=receiver.getsockname()[1]), *frames
        )
        return [struct.unpack("<6d", receiver.recv(100)) for _ in range(packet_count)]


def test_opentrack_packet_has_centimetres_with_y_up_then_angles():
    factory = FrameFactory()
    frames = [
        factory.make_frame(make_face(position=(10.0, 20.0, 600.0))),
        factory.make_frame(make_face(yaw=4.0, pitch=5.0, roll=6.0)),
    ]
    translated_packet, rotated_packet = receive_packets(frames, 2)
    assert translated_packet[:3] == (1, -2, 60)
    assert rotated_packet == pytest.approx((0, 0, 60, 4, 5, 6))


@pytest.mark.parametrize("position", [(100, 0, 600), (0, -100, 600), (-200, 150, 500)])
@pytest.mark.parametrize("expected", [(0, 0, 0), (40, -25, 15)])
def test_opentrack_angles_do_not_change_when_the_head_moves_without_turning(position, expected):
    head_rotation = Rotation.from_euler(
        "YXZ", [expected[0], -expected[1], expected[2]], degrees=True
    )
    ray_rotation, _ = Rotation.align_vectors([position], [(0, 0, 1)])
    yaw, pitch_down, roll = (
        (ray_rotation.inv() * head_rotation).as_euler("YXZ", degrees=True).tolist()
    )
    frame = FrameFactory().make_frame(
        make_face(position=position, yaw=yaw, pitch=-pitch_down, roll=roll)
    )
    assert receive_packets([frame], 1)[0][3:] == pytest.approx(expected, abs=1e-6)


def test_opentrack_keeps_selected_face_until_reselect_timeout():
    factory = FrameFactory()
    selected_face, background_face = (
        make_face(1, yaw=1.0),
        make_face(2, yaw=2.0, box=(0, 0, 30, 30)),
    )
    larger_face = make_face(3, yaw=3.0, box=(0, 0, 200, 200))
    frames = [
        FrameFactory("other").make_frame(larger_face),
        factory.make_frame(background_face, selected_face),
    ]
    frames += [factory.make_frame(background_face) for _ in range(10)] + [
        factory.make_frame(larger_face, selected_face)
    ]
    frames += [factory.make_frame(background_face) for _ in range(30)]
    assert [round(packet[3]) for packet in receive_packets(frames, 3, ("door", "other"))] == [
        1,
        1,
        2,
    ]


def test_opentrack_error_names_unknown_source():
    with pytest.raises(UsageError, match=r"'desk'.*door"):
        open_stage(OpentrackStage, source="desk")
