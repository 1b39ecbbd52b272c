import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from streamface.errors import StreamfaceError
from streamface.models.downloads import DownloadableModel, ModelUnavailableError

MODEL = DownloadableModel(
    "toy", "", "", "nobody/toy", "toy.onnx", hashlib.sha256(b"weights").hexdigest()
)


@pytest.fixture
def model_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMFACE_MODELS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path


def test_fetch_prefers_model_directory_to_hub(model_directory):
    (model_directory / "toy.onnx").write_bytes(b"weights")
    MODEL.fetch()
    assert MODEL.read() == b"weights"


def test_read_uses_hub_cache_without_network(model_directory):
    repository = model_directory / "hub/models--nobody--toy"
    for path, content in {
        "refs/main": b"a" * 40,
        f"snapshots/{'a' * 40}/toy.onnx": b"weights",
    }.items():
        (repository / path).parent.mkdir(parents=True)
        (repository / path).write_bytes(content)
    assert MODEL.read() == b"weights"


def test_read_rejects_sha256_mismatch(model_directory):
    (model_directory / "toy.onnx").write_bytes(b"weight5")
    with pytest.raises(StreamfaceError, match="SHA-256"):
        MODEL.read()


def test_missing_model_error_names_the_remedy(model_directory):
    with pytest.raises(ModelUnavailableError, match="streamface models fetch toy"):
        MODEL.read()
    with pytest.raises(ModelUnavailableError, match=r"HF_HUB_OFFLINE.*STREAMFACE_MODELS"):
        MODEL.fetch()


class HubHandler(BaseHTTPRequestHandler):
    """Answers every request with the server's `status` and `content`."""

    def do_HEAD(self):
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{MODEL.sha256}"')
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        self.server.download_count += self.path.endswith(MODEL.file)
        self.do_HEAD()
        self.wfile.write(self.server.content)


@pytest.fixture
def hub(model_directory, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.status, server.content, server.download_count = 200, b"weights", 0
        # The library reads HF_ENDPOINT and HF_HUB_OFFLINE into these constants on import.
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", endpoint)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_fetch_downloads_a_valid_model_once(hub):
    MODEL.fetch()
    MODEL.fetch()
    assert (MODEL.read(), hub.download_count) == (b"weights", 1)


@pytest.mark.parametrize("delete_link", [False, True])
def test_fetch_replaces_a_corrupt_cached_blob(hub, delete_link):
    MODEL.fetch()
    MODEL.find_path().write_bytes(b"weight5")
    with pytest.raises(ModelUnavailableError, match=r"differs\): run `streamface models fetch toy"):
        MODEL.read()
    if delete_link:
        MODEL.find_path().unlink()
    MODEL.fetch()
    assert (MODEL.read(), hub.download_count) == (b"weights", 2)


def test_fetch_rejects_a_corrupt_response_and_recovers(hub):
    hub.content = b"weight5"
    with pytest.raises(ModelUnavailableError, match="sent a file with a different SHA-256"):
        MODEL.fetch()
    hub.content = b"weights"
    MODEL.fetch()
    assert MODEL.read() == b"weights"


def test_fetch_never_replaces_the_users_file(hub, model_directory):
    (model_directory / MODEL.file).write_bytes(b"weight5")
    with pytest.raises(ModelUnavailableError, match="delete it and run"):
        MODEL.fetch()
    assert (model_directory / MODEL.file).read_bytes() == b"weight5"


@pytest.mark.parametrize(
    ("status", "expected"),
    [(404, "no such public file"), (429, "rate limit"), (503, "answered HTTP 503")],
)
def test_fetch_explains_the_http_status(hub, status, expected):
    hub.status = status
    with pytest.raises(ModelUnavailableError, match=expected):
        MODEL.fetch()


def test_fetch_reports_a_refused_connection_as_offline(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelUnavailableError, match="this machine is offline"):
        MODEL.fetch()


def test_fetch_reports_an_unwritable_cache(hub, model_directory):
    (model_directory / "hub").touch()
    with pytest.raises(ModelUnavailableError, match="cannot write the cache"):
        MODEL.fetch()


def test_fetch_accepts_a_very_long_etag_timeout(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10**9)
    MODEL.fetch()
    assert MODEL.read() == b"weights"


def test_fetch_logs_progress_without_a_terminal(hub, caplog, monkeypatch):
    monkeypatch.setattr("os.isatty", lambda descriptor: False)
    caplog.set_level("INFO", "streamface")
    hub.content = bytes(1_500_000)
    replace(MODEL, sha256=hashlib.sha256(hub.content).hexdigest()).fetch()
    assert "Downloading the toy model" in caplog.text and "1.5 of 1.5 MB" in caplog.text
