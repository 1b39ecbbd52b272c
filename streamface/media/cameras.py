"""Local cameras, through each operating system's FFmpeg input device."""

import re
import sys
from dataclasses import dataclass

import av
from av.container import Flags

from streamface.errors import StreamfaceError

DRIVER = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")

# A blocking read from a camera ignores PyAV's timeout. FFmpeg has no name for this flag.
_NON_BLOCKING_OPTIONS = {
    "fflags": f"+{Flags.non_block.value}",
    # Probing would poll in a busy loop, and keep device buffers until the container is freed.
    "max_ts_probe": "0",
    "fpsprobesize": "0",
}
_AVFOUNDATION_CAMERA = re.compile(r"(?P<name>.*?)\s+\[uid:(?P<uid>.*?)\]( \[serial:.*\])?")


@dataclass(frozen=True)
class Camera:
    source: str
    """The SOURCE argument that opens it."""
    device: str
    description: str


@dataclass(frozen=True)
class CameraMode:
    """What to request from a camera. None leaves the choice to its driver."""

    size: str | None = None
    fps: float | None = None
    pixel_format: str | None = None


@dataclass(frozen=True)
class CameraInput:
    """The arguments with which FFmpeg opens a camera."""

    driver: str
    device: str
    options: dict[str, str]


def list_cameras(driver: str = DRIVER) -> list[Camera]:
    try:
        devices = av.enumerate_input_devices(driver)
    except (av.FFmpegError, ValueError) as error:
        raise StreamfaceError(f"FFmpeg cannot list {driver} cameras ({error}).") from None
    if driver == "v4l2":
        return [
            Camera(device.name.removeprefix("/dev/video"), device.name, device.description)
            for device in devices
        ]
    cameras = []
    for index, device in enumerate(entry for entry in devices if "video" in entry.media_types):
        if driver != "avfoundation":
            cameras.append(Camera(str(index), device.name, device.description))
        elif match := _AVFOUNDATION_CAMERA.fullmatch(device.description):
            # Screens are listed after the cameras, without a unique id.
            cameras.append(Camera(str(index), match["uid"], match["name"]))
    return cameras


def find_camera(name: str, driver: str) -> Camera:
    """Find a camera by its index, its device, its description or a prefix of its description."""
    cameras = list_cameras(driver)
    matches = [
        camera for camera in cameras if name in (camera.source, camera.device, camera.description)
    ]
    if not name.isdigit():
        matches += [
            camera for camera in cameras if name == "default" or camera.description.startswith(name)
        ]
    if not matches:
        raise StreamfaceError(f"There is no camera '{name}'. See `streamface devices`.")
    return matches[0]


def split_camera_location(location: str, driver: str = DRIVER) -> tuple[str, str]:
    """Return the driver and the camera's name for `0`, `/dev/video0` or `driver:name`."""
    if location.startswith("/"):
        return "v4l2", location
    if not location.isdigit():
        driver, _, location = location.partition(":")
    return driver, location


def resolve_camera_input(driver: str, name: str, mode: CameraMode) -> CameraInput:
    if driver == "lavfi":
        return CameraInput(driver, name, {})
    # AVFoundation's own default is 29.97, which Mac cameras reject.
    fps = mode.fps or (30 if driver == "avfoundation" else None)
    options = {
        "video_size": mode.size,
        "framerate": f"{fps:g}" if fps else None,
        "input_format" if driver == "v4l2" else "pixel_format": mode.pixel_format,
    }
    if driver == "avfoundation":
        # An index would select a screen once the camera is unplugged.
        device, options["video_device_id"] = "none:none", f"uid:{find_camera(name, driver).device}"
    elif driver == "dshow":
        device = f"video={find_camera(name, driver).device}"
    else:
        device = f"/dev/video{int(name)}" if name.isdigit() else name
    requested_options = {key: value for key, value in options.items() if value}
    return CameraInput(driver, device, requested_options | _NON_BLOCKING_OPTIONS)
