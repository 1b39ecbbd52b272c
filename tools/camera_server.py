"""Mock network cameras on loopback, for tests and benchmarks.

    with RtspServer(password="secret") as server, server.publish_loop("door", encode_loop(images)):
        run(server.get_url("door"))

RTSP is served by MediaMTX, which must be on PATH. Clips are encoded once, so publishing is cheap.
"""

import base64
import hashlib
import json
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from itertools import count, cycle
from pathlib import Path
from typing import Self
from urllib.parse import quote

import av
import cv2
import numpy as np

HOST = "127.0.0.1"


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@dataclass(frozen=True)
class EncodedLoop:
    """An encoded clip, as a camera would send it: no B-frames, and a key frame every second."""

    transport_stream: bytes
    fps: int


def encode_loop(images: Iterable[np.ndarray], fps: int = 30, codec: str = "h264") -> EncodedLoop:
    """`images` are BGR, and `codec` is `h264` or `hevc`."""
    buffer = BytesIO()
    options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(fps)}
    if codec == "hevc":
        options["x265-params"] = "log-level=none"
    else:
        options["preset"] = "superfast"
    with av.open(buffer, "w", "mpegts") as container:
        stream = container.add_stream({"h264": "libx264", "hevc": "libx265"}[codec], fps, options)
        for frame_index, image in enumerate(images):
            if frame_index == 0:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode(None))
    return EncodedLoop(buffer.getvalue(), fps)


class RtspPublisher:
    """Publishes a loop at `speed` times real time, and reconnects after a server restart."""

    def __init__(self, url: str, loop: EncodedLoop, speed: float) -> None:
        self._url, self._loop, self._packets_per_s = url, loop, loop.fps * speed
        self._stop_event = threading.Event()
        self.is_silent = False
        """While set, the connection stays open and nothing is sent."""
        self._publishing_event = threading.Event()
        self._thread = threading.Thread(target=self._publish_until_stopped, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        if not self._publishing_event.wait(30):
            self.__exit__()
            raise TimeoutError("MediaMTX did not accept the stream within 30 s")
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def _publish_until_stopped(self) -> None:
        while not self._stop_event.wait(0.05):
            with suppress(av.FFmpegError):  # A test may have stopped the server.
                self._publish_packets()
            self._publishing_event.clear()

    def _publish_packets(self) -> None:
        options = {"rtsp_transport": "tcp"}
        with (
            av.open(BytesIO(self._loop.transport_stream)) as clip,
            av.open(self._url, "w", "rtsp", options=options) as output,
        ):
            stream = output.add_stream_from_template(clip.streams.video[0])
            payloads = [bytes(packet) for packet in clip.demux() if packet.size]
            started_at = time.monotonic()
            for frame_index, payload in zip(count(), cycle(payloads)):
                if self._stop_event.wait(
                    started_at + frame_index / self._packets_per_s - time.monotonic()
                ):
                    return
                if not self.is_silent:
                    packet = av.Packet(payload)
                    packet.stream, packet.time_base = stream, Fraction(1, self._loop.fps)
                    packet.pts = packet.dts = frame_index
                    output.mux(packet)
                    self._publishing_event.set()


class RtspServer:
    """MediaMTX with RTSP over TCP only. If `password` is set, readers must authenticate."""

    def __init__(
        self,
        user: str = "viewer",
        password: str | None = None,
        tls_files: tuple[Path, Path] | None = None,
    ) -> None:
        """With `tls_files`, a certificate and its key, it also serves RTSPS on `tls_port`."""
        self.user, self.password = user, password
        self._tls_files, self.tls_port = tls_files, find_free_port()
        self.port = find_free_port()
        self._directory = tempfile.TemporaryDirectory(prefix="mediamtx-")

    def __enter__(self) -> Self:
        reader_account = {"user": "any"}
        if self.password is not None:
            # Only a hashed password may contain any character.
            digest = base64.b64encode(hashlib.sha256(self.password.encode()).digest()).decode()
            reader_account = {"user": self.user, "pass": f"sha256:{digest}"}
        settings = {
            "logLevel": "error",
            "readTimeout": "600s",
            "rtspAddress": f"{HOST}:{self.port}",
            "rtspTransports": ["tcp"],
            **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {**reader_account, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }
        if self._tls_files:
            settings |= {
                "rtspEncryption": "optional",
                "rtspsAddress": f"{HOST}:{self.tls_port}",
                "rtspServerCert": str(self._tls_files[0]),
                "rtspServerKey": str(self._tls_files[1]),
            }
        Path(self._directory.name, "mediamtx.yml").write_text(json.dumps(settings))
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._directory.cleanup()

    def start(self) -> None:
        self.process = subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=self._directory.name)
        while self.process.poll() is None:
            with suppress(ConnectionRefusedError), socket.create_connection((HOST, self.port)):
                return
            time.sleep(0.02)
        raise RuntimeError(f"MediaMTX exited at startup with status {self.process.returncode}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def publish_loop(self, path: str, loop: EncodedLoop, speed: float = 1) -> RtspPublisher:
        return RtspPublisher(f"rtsp://{HOST}:{self.port}/{path}", loop, speed)

    def get_url(self, path: str) -> str:
        userinfo = "" if self.password is None else f"{self.user}:{quote(self.password, safe='')}@"
        return f"rtsp://{userinfo}{HOST}:{self.port}/{path}"


class MjpegServer(ThreadingHTTPServer):
    """An HTTP camera. Its attributes can be changed while it runs."""

    def __init__(
        self, images: Iterable[np.ndarray], fps: float = 15, credentials: str | None = None
    ) -> None:
        """If set, `user:password` credentials are required by HTTP basic authentication."""
        super().__init__((HOST, 0), _MjpegHandler)
        self.set_images(images)
        self.fps, self.credentials = fps, credentials
        self.is_silent = False
        self.frames_per_connection: float = np.inf
        self.stop_event = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_event.set()
        self.shutdown()
        self.server_close()

    def set_images(self, images: Iterable[np.ndarray]) -> None:
        self.jpegs = cycle([cv2.imencode(".jpg", image)[1].tobytes() for image in images])

    def get_url(self, credentials: str | None = None) -> str:
        return f"http://{credentials + '@' if credentials else ''}{HOST}:{self.server_port}/video"


class _MjpegHandler(BaseHTTPRequestHandler):
    server: MjpegServer

    def do_GET(self) -> None:
        camera = self.server
        expected_header = (
            camera.credentials and "Basic " + base64.b64encode(camera.credentials.encode()).decode()
        )
        if expected_header and self.headers["Authorization"] != expected_header:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        sent_count = 0
        with suppress(ConnectionError):  # The client disconnected.
            while sent_count < camera.frames_per_connection and not camera.stop_event.wait(
                1 / camera.fps
            ):
                if not camera.is_silent:
                    jpeg = next(camera.jpegs)
                    part_header = (
                        b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                    )
                    self.wfile.write(part_header % len(jpeg) + jpeg + b"\r\n")
                    sent_count += 1

    def log_message(self, *_: object) -> None:
        """Disable request logging to standard error."""
