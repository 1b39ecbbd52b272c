"""CURVE keys, for a socket's encryption and authentication. Files are ZeroMQ certificates."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

import zmq
import zmq.auth
from zmq.utils import z85

from streamface.errors import UsageError

PUBLIC_SUFFIX = ".key"
SECRET_SUFFIX = ".key_secret"
_KEY_LENGTH = 40
_ZAP_DOMAIN = b"streamface"
_ZAP_ENDPOINT = "inproc://zeromq.zap.01"

type KeyPair = tuple[bytes, bytes]
"""The public and the secret key, in Z85."""


def create_keys(stem: Path) -> tuple[Path, Path]:
    """Write the public STEM.key, and STEM.key_secret, which only this user can read."""
    stem = stem.expanduser()
    if not stem.name:
        raise UsageError(f"{stem} is a directory: specify a file stem, such as {stem / 'camera'}")
    public_path, secret_path = Path(f"{stem}{PUBLIC_SUFFIX}"), Path(f"{stem}{SECRET_SUFFIX}")
    for path in (public_path, secret_path):
        if path.exists():
            raise UsageError(f"{path} exists: choose another name, or delete it to replace the key")
    stem.parent.mkdir(parents=True, exist_ok=True)
    secret_path.touch(mode=0o600)
    zmq.auth.create_certificates(stem.parent, stem.name)
    return public_path, secret_path


def create_shared_key(path: Path) -> KeyPair:
    """Write one key pair for both ends of a connection to `path`, with mode 0600."""
    create_keys(path.with_suffix(""))[0].unlink()
    return read_key_pair(path)


def read_key_pair(path: str | os.PathLike[str]) -> KeyPair:
    public_key, secret_key = _read_certificate(path)
    if secret_key is None:
        raise UsageError(f"{path} contains no secret key: use the {SECRET_SUFFIX} file")
    return public_key, secret_key


def read_public_key(path: str | os.PathLike[str]) -> bytes:
    return _read_certificate(path)[0]


def read_allowed_keys(paths: Iterable[str | os.PathLike[str]]) -> set[bytes]:
    """The public keys in these files, and in the *.key files of these directories."""
    files: list[Path] = []
    for path in (Path(path).expanduser() for path in paths):
        files += path.glob(f"*{PUBLIC_SUFFIX}") if path.is_dir() else [path]
    if not files:
        raise UsageError(f"the list of allowed keys is empty: add a client's {PUBLIC_SUFFIX} file")
    return {read_public_key(file) for file in files}


def secure_server(socket: zmq.Socket, key_pair: KeyPair, allowed_keys: set[bytes]) -> Authenticator:
    """Accept only clients in `allowed_keys`. Call this before `bind`, and `stop` the result last.

    ZeroMQ has one authenticator per context, so each secured socket needs its own context.
    """
    authenticator = Authenticator(socket.context, allowed_keys)
    socket.curve_publickey, socket.curve_secretkey = key_pair
    socket.curve_server = True
    socket.zap_domain = _ZAP_DOMAIN
    return authenticator


def secure_client(socket: zmq.Socket, key_pair: KeyPair, server_key: bytes) -> None:
    """Call this before `connect`."""
    socket.curve_publickey, socket.curve_secretkey = key_pair
    socket.curve_serverkey = server_key


class Authenticator:
    """Answers a context's ZAP requests (ZeroMQ RFC 27) in a thread.

    pyzmq's `ThreadAuthenticator` needs an asyncio selector loop, which is not the default on
    Windows: there its thread raises, and every handshake blocks indefinitely.
    """

    def __init__(self, context: zmq.Context, allowed_keys: set[bytes]) -> None:
        self._allowed_keys = {z85.decode(key) for key in allowed_keys}
        self._socket = context.socket(zmq.REP)
        self._socket.bind(_ZAP_ENDPOINT)
        self._stop_socket = context.socket(zmq.REQ)
        self._stop_socket.connect(_ZAP_ENDPOINT)
        self._thread = threading.Thread(target=self._serve_requests, name="ZAP", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop_socket.send(b"")
        self._thread.join()
        self._stop_socket.close(0)
        self._socket.close(0)

    def _serve_requests(self) -> None:
        while (request := self._socket.recv_multipart()) != [b""]:
            version, request_id, _domain, _address, _identity, mechanism, *credentials = request
            is_allowed = mechanism == b"CURVE" and credentials[0] in self._allowed_keys
            status_code = b"200" if is_allowed else b"400"
            self._socket.send_multipart([version, request_id, status_code, b"", b"", b""])


def _read_certificate(path: str | os.PathLike[str]) -> tuple[bytes, bytes | None]:
    try:
        public_key, secret_key = zmq.auth.load_certificate(os.path.expanduser(path))
    except OSError, ValueError:
        public_key, secret_key = b"", None
    for key in (public_key, secret_key or public_key):
        if len(key) != _KEY_LENGTH or not set(key) <= set(z85.Z85CHARS):
            raise UsageError(
                f"{path} is missing or is not a key file: create one with `streamface keys`"
            )
    return public_key, secret_key
