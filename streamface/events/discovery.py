"""Discovery of runs and subscribers through files in the per-user runtime directory.

A run binds `<id>.sock` there. Where `ipc://` is unavailable, it writes its loopback address to
`<id>.tcp`, and the CURVE key pair that subscribers need to `<id>.key_secret`.
A subscriber periodically touches `<id>.waiting`, so that a new run waits for it to connect.
"""

import errno
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

HEARTBEAT_INTERVAL_S = 0.2
_STALE_AGE_S = 1.5
_PROBE_TIMEOUT_S = 0.2


def generate_id() -> str:
    return f"{os.getpid()}-{os.urandom(3).hex()}"


def find_endpoints(directory: Path) -> dict[str, Path | None]:
    """The endpoint of each current run, with its key file if it uses TCP."""
    endpoints: dict[str, Path | None] = {f"ipc://{path}": None for path in directory.glob("*.sock")}
    for path in directory.glob("*.tcp"):
        # Its run may have just ended. Windows denies access to a file that is being deleted.
        with suppress(FileNotFoundError, PermissionError):
            if (endpoint := path.read_text()) and get_key_path(path).exists():
                endpoints[endpoint] = get_key_path(path)
    return endpoints


def get_key_path(endpoint_file: Path) -> Path:
    return endpoint_file.with_suffix(".key_secret")


def remove_file(path: Path) -> None:
    """Windows cannot delete a file that another process has open. A later run deletes it."""
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()


def is_stale_socket(path: Path) -> bool:
    if not path.is_socket():
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == errno.ECONNREFUSED


def remove_stale_sockets(directory: Path) -> None:
    """Remove the files of killed runs. A socket younger than `_STALE_AGE_S` may not listen yet."""
    for path in directory.glob("*.sock"):
        with suppress(FileNotFoundError):  # Its run has just ended.
            if time.time() - path.stat().st_mtime > _STALE_AGE_S and is_stale_socket(path):
                path.unlink()
    for path in directory.glob("*.tcp"):
        with suppress(FileNotFoundError, PermissionError):
            if time.time() - path.stat().st_mtime > _STALE_AGE_S and not _is_listening(path):
                remove_file(get_key_path(path))
                remove_file(path)


def _is_listening(endpoint_file: Path) -> bool:
    port = endpoint_file.read_text().rpartition(":")[2]
    with socket.socket() as probe:
        probe.settimeout(_PROBE_TIMEOUT_S)  # Windows retries a refused connection for 2 s.
        return port.isdecimal() and probe.connect_ex(("127.0.0.1", int(port))) == 0


def get_marker_path(directory: Path, subscriber_id: str) -> Path:
    return directory / f"{subscriber_id}.waiting"


def get_handshake_topic(subscriber_id: str) -> bytes:
    """The subscription that identifies this subscriber to a run.

    It matches no topic, and sorts after all real ones: ZeroMQ sends subscriptions in that order.
    """
    return b"\xff" + subscriber_id.encode()


def find_handshake_topics(directory: Path) -> set[bytes]:
    """The handshake topics of active subscribers. Removes stale marker files."""
    topics = set()
    for marker in directory.glob("*.waiting"):
        with suppress(FileNotFoundError, PermissionError):  # Its subscriber has just closed.
            if abs(time.time() - marker.stat().st_mtime) < _STALE_AGE_S:
                topics.add(get_handshake_topic(marker.stem))
            else:
                marker.unlink()
    return topics
