from types import SimpleNamespace

import av
import cv2
import pytest
from av.device import DeviceInfo

from streamface.errors import StreamfaceError
from streamface.media.cameras import (
    Camera,
    CameraMode,
    list_cameras,
    resolve_camera_input,
    split_camera_location,
)
from tests.support.clips import capture_frames, make_indexed_image

MAC_SCREEN = "Capture screen 0"
MAC_CAMERAS = ["FaceTime HD Camera  [uid:0x8020]", "4K Pro  [uid:0x14] [serial:A1]"]


def set_devices(monkeypatch, descriptions, name="{}"):
    devices = [
        DeviceInfo(name.format(index), description, False, ["video"])
        for index, description in enumerate(descriptions)
    ]
    devices.append(DeviceInfo(name.format(0), "Microphone  [uid:mic]", False, ["audio"]))
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)


def resolve_location(location, driver, **mode):
    return resolve_camera_input(*split_camera_location(location, driver), CameraMode(**mode))


def test_v4l2_input_has_the_requested_mode():
    camera = resolve_location("1", "v4l2", size="640x480", fps=15, pixel_format="mjpeg")
    expected = {"video_size": "640x480", "framerate": "15", "input_format": "mjpeg"}
    assert camera.device == "/dev/video1"
    assert expected.items() <= camera.options.items()


def test_macos_camera_list_excludes_screens(monkeypatch):
    set_devices(monkeypatch, [*MAC_CAMERAS, MAC_SCREEN])
    expected = [Camera("0", "0x8020", "FaceTime HD Camera"), Camera("1", "0x14", "4K Pro")]
    assert list_cameras("avfoundation") == expected


@pytest.mark.parametrize("location", ["1", "avfoundation:1", "avfoundation:4K"])
def test_macos_camera_is_opened_by_unique_id(location, monkeypatch):
    set_devices(monkeypatch, [*MAC_CAMERAS, MAC_SCREEN])
    camera = resolve_location(location, "avfoundation")
    assert camera.device == "none:none"
    assert (camera.options["video_device_id"], camera.options["framerate"]) == ("uid:0x14", "30")


@pytest.mark.parametrize("name", ["0", "default", MAC_SCREEN])
def test_macos_screen_is_not_opened(name, monkeypatch):
    set_devices(monkeypatch, [MAC_SCREEN])
    _, status = capture_frames(f"avfoundation:{name}")
    assert status.state == "failed"
    assert f"There is no camera '{name}'" in status.reason


@pytest.mark.parametrize("location", ["1", "dshow:USB Camera"])
def test_windows_camera_is_opened_by_device_name(location, monkeypatch):
    set_devices(monkeypatch, ["USB Camera 2", "USB Camera"], "@device_pnp_{}")
    assert resolve_location(location, "dshow").device == "video=@device_pnp_1"


@pytest.fixture
def directshow(monkeypatch):
    """A mock of OpenCV's backend, in which setting the size or the rate resets the format."""
    camera = SimpleNamespace(formats=[cv2.VideoWriter.fourcc(*"MJPG")], properties={})

    def open_camera(index, backend):
        camera.index, camera.backend, camera.is_open = index, backend, True
        return camera

    def set_property(key, value):
        camera.properties[key] = value
        if key != cv2.CAP_PROP_FOURCC or value not in camera.formats:
            camera.properties[cv2.CAP_PROP_FOURCC] = cv2.VideoWriter.fourcc(*"YUY2")

    camera.set, camera.get = set_property, camera.properties.get
    camera.isOpened = lambda: camera.is_open
    camera.read = lambda: (True, make_indexed_image(0))
    camera.release = lambda: setattr(camera, "is_open", False)
    set_devices(monkeypatch, ["Integrated", "USB Camera"], "@device_pnp_{}")
    monkeypatch.setattr(cv2, "VideoCapture", open_camera)
    return camera


def test_windows_mjpeg_mode_is_selected(directshow):
    options = {"pixel_format": "mjpeg", "size": "1280x720", "fps": 30, "end_s": 0.01}
    frames, status = capture_frames("dshow:USB Camera", **options)
    assert (frames[0].width, status.state) == (64, "ended")
    assert (directshow.index, directshow.backend, directshow.is_open) == (1, cv2.CAP_DSHOW, False)
    assert directshow.properties == {
        cv2.CAP_PROP_FRAME_WIDTH: 1280,
        cv2.CAP_PROP_FRAME_HEIGHT: 720,
        cv2.CAP_PROP_FPS: 30,
        cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"MJPG"),
    }


def test_windows_camera_without_mjpeg_mode_fails(directshow):
    directshow.formats.clear()
    _, status = capture_frames("dshow:0", pixel_format="mjpeg")
    assert status.state == "failed"
    assert "no mjpeg mode" in status.reason


def test_driver_of_another_system_is_an_error():
    other_driver = "avfoundation" if "dshow" in av.formats_available else "dshow"
    with pytest.raises(StreamfaceError, match=f"cannot list {other_driver} cameras"):
        resolve_location("0", other_driver)
