import re
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from streamface.media import files, network
from tests.support.clips import capture_frames, make_indexed_image, read_image_index, write_clip
from tools.camera_server import HOST, RtspServer, encode_loop

FRAME_COUNT = 200


class RecordingHandler(BaseHTTPRequestHandler):
    """Serves files. The first `drop_count` responses are truncated at the file's midpoint."""

    def do_GET(self):
        server = self.server
        data = (server.directory / self.path.lstrip("/")).read_bytes()
        match = server.accepts_ranges and re.match(r"bytes=(\d+)", self.headers["Range"] or "")
        start, end = int(match[1]) if match else 0, len(data)
        self.send_response(206 if match else 200)
        if match:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{end}")
        self.send_header("Content-Length", str(end - start))
        self.end_headers()
        is_dropped = server.drop_count > 0 and start <= end // 2
        server.drop_count -= is_dropped
        with suppress(OSError):  # The client seeks by closing the connection.
            self.wfile.write(data[start : end // 2 if is_dropped else end])
        if is_dropped and server.stalls:
            server.stop_event.wait()

    def log_message(self, *_):
        """Disable request logging to standard error."""


@contextmanager
def serve_directory(directory, drop_count=0, accepts_ranges=True, stalls=False, tls_files=None):
    with ThreadingHTTPServer((HOST, 0), RecordingHandler) as server:
        server.directory, server.drop_count = directory, drop_count
        server.accepts_ranges, server.stalls = accepts_ranges, stalls
        server.stop_event = threading.Event()
        if tls_files:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*tls_files)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls_files else 'http'}://{HOST}:{server.server_port}"
        finally:
            server.stop_event.set()
            server.shutdown()


def write_recording(path):
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else None
    codec = {".mpg": "mpeg2video", ".wmv": "wmv2"}.get(path.suffix, "mpeg4")
    return write_clip(path, FRAME_COUNT, (128, 96), codec, container_options=options)


def assert_complete(frames, status):
    assert (status.state, status.reason) == ("ended", None)
    assert [read_image_index(frame.image.gray) for frame in frames] == list(range(FRAME_COUNT))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mpg", "a.wmv"])
def test_dropped_download_is_resumed(tmp_path, name):
    write_recording(tmp_path / name)
    with serve_directory(tmp_path, drop_count=1) as url:
        assert_complete(*capture_frames(f"{url}/{name}"))


def test_stalled_download_is_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "STALL_TIMEOUT_S", 1)
    write_recording(tmp_path / "a.mkv")
    with serve_directory(tmp_path, drop_count=1, stalls=True) as url:
        assert_complete(*capture_frames(f"{url}/a.mkv"))


@pytest.mark.parametrize("accepts_ranges", [True, False])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mpg", "a.wmv"])
def test_download_that_cannot_be_resumed_fails(tmp_path, name, accepts_ranges, monkeypatch):
    monkeypatch.setattr(network, "MAX_RESUME_DELAY_S", 0)
    write_recording(tmp_path / name)
    with serve_directory(tmp_path, 1000, accepts_ranges) as url:
        _, status = capture_frames(f"{url}/{name}")
    assert status.state == "failed"
    assert name not in status.reason


def test_recording_behind_a_stream_url_is_not_repeated_after_a_drop(tmp_path):
    write_clip(tmp_path / "a.mkv", 20, (320, 240), "ffv1").rename(tmp_path / "download")
    with serve_directory(tmp_path, 1000, accepts_ranges=False) as url:
        frames, status = capture_frames(f"{url}/download", silence_s=30)
    assert status.state == "failed"
    assert [read_image_index(frame.image.gray) for frame in frames] == list(range(len(frames)))


@pytest.mark.system
def test_failed_download_fails_the_run_and_keeps_the_previous_csv(tmp_path):
    write_recording(tmp_path / "TOKEN.mkv")
    csv_path = tmp_path / "table.csv"

    def run_command(drop_count):
        with serve_directory(tmp_path, drop_count, accepts_ranges=False) as url:
            arguments = ["run", f"{url}/TOKEN.mkv", "--csv", csv_path, "--events", "-"]
            command = [sys.executable, "-m", "streamface", *arguments]
            process = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert "TOKEN" not in process.stdout + process.stderr
        return process.returncode, csv_path.read_text(), csv_path.stat().st_ino

    exit_status, *previous_csv = run_command(0)
    assert exit_status == 0
    assert run_command(1000) == (1, *previous_csv)


@pytest.fixture
def create_certificate(find_program, tmp_path):
    def create_tls_files(name, alternative_name=None):
        certificate, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        arguments = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name}"
        if alternative_name:
            arguments += f" -addext subjectAltName={alternative_name}"
        command = [find_program("openssl"), *arguments.split(), "-out", certificate, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    return create_tls_files


@pytest.fixture(params=["https", "rtsps", "hls"])
def serve_tls(request, find_program, tmp_path):
    @contextmanager
    def serve_video(tls_files):
        if request.param == "rtsps":
            find_program("mediamtx")
            loop = encode_loop([make_indexed_image(index) for index in range(15)], 15)
            with RtspServer(tls_files=tls_files) as server, server.publish_loop("door", loop):
                yield f"rtsps://{HOST}:{server.tls_port}/door"
            return
        name = "a.mkv"
        write_clip(tmp_path / name)
        if request.param == "hls":
            name = "a.m3u8"
            write_clip(tmp_path / "a.ts")
            (tmp_path / name).write_text(
                "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.8,\na.ts\n#EXT-X-ENDLIST\n"
            )
        with serve_directory(tmp_path, tls_files=tls_files) as url:
            yield f"{url}/{name}"

    return serve_video


def read_stream_start(url, **options):
    frames, status = capture_frames(url, end_s=0.2, silence_s=30, **options)
    assert bool(frames) == (status.state == "ended"), status.reason
    return status


@pytest.mark.system
def test_tls_source_is_verified_against_the_system_certificates(
    serve_tls, create_certificate, monkeypatch
):
    tls_files = create_certificate("server", f"IP:{HOST}")
    with serve_tls(tls_files) as url:
        assert "capture.ca_file" in read_stream_start(url).reason
        monkeypatch.setenv("SSL_CERT_FILE", str(tls_files[0]))
        assert read_stream_start(url).state == "ended"


@pytest.mark.system
def test_ca_file_trusts_only_the_cameras_own_certificate(serve_tls, create_certificate):
    tls_files, other_certificate = create_certificate("IPC"), create_certificate("NVR")[0]
    with serve_tls(tls_files) as url:
        assert read_stream_start(url, ca_file=str(tls_files[0])).state == "ended"
        assert "rejected" in read_stream_start(url, ca_file=str(other_certificate)).reason
        assert "not a PEM" in read_stream_start(url, ca_file=str(tls_files[1])).reason
