"""A proxy for stages that `streamface worker` runs on another machine.

Each batch is a request with a sequence number, and is resent after a reconnection. The server
answers a duplicate with its cached reply, so a disconnection neither loses nor repeats a frame.
"""

import dataclasses
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from typing import Literal

import msgspec
import zmq
from zmq.utils.monitor import recv_monitor_message

from streamface.errors import StreamfaceError, UsageError
from streamface.frame import Frame, SourceRecord, SourceStatus
from streamface.graph.planning.job import WorkerJob
from streamface.graph.planning.plan import Segment
from streamface.graph.runtime.chain import create_run_context
from streamface.graph.runtime.control import (
    WorkerLostError,
    WorkerReport,
    decode_error,
    encode_line,
)
from streamface.graph.stage import Context
from streamface.graph.transport.codec import MAX_MESSAGE_BYTES, FrameCodec
from streamface.media.sources import Source
from streamface.system.keys import read_key_pair, read_public_key, secure_client

log = logging.getLogger(__name__)

PROTOCOL_VERSION = 2
_CONNECT_TIMEOUT_S = 10.0
_STOPPING_RECONNECT_TIMEOUT_S = 1.0
_LIVE_RECONNECT_TIMEOUT_S = 1.0
_FILE_RECONNECT_TIMEOUT_S = 120.0

type _Action = Literal["open", "frames", "close", "abandon"]


class Request(msgspec.Struct):
    protocol: int
    session: str
    request_id: int = msgspec.field(name="number")
    action: _Action
    data: bytes = b""


class Reply(msgspec.Struct):
    request_id: int = msgspec.field(name="number")
    data: bytes = b""
    error: WorkerReport | None = None


class OpenPayload(msgspec.Struct):
    """The server's configuration. It omits source locations and other stages' options."""

    segment: Segment
    sources: list[Source]
    context: Context


class _ConnectionLostError(WorkerLostError):
    pass


class RemoteChain:
    """A `RecordProcessor` that forwards each call to a `WorkerServer`."""

    def __init__(
        self,
        job: WorkerJob,
        stop_event: threading.Event,
        send_downstream: Callable[[list[SourceRecord]], None],
    ) -> None:
        config = job.segment.worker_config
        assert config.address and config.key and config.worker_key
        self._job = job
        self._stop_event = stop_event
        self._send_downstream = send_downstream
        self._description = f"The worker '{job.segment.worker}' at {config.address}"
        self._key_pair = read_key_pair(config.key)
        self._server_key = read_public_key(config.worker_key)
        self._is_live = all(source.live for source in job.sources)
        self._codec = FrameCodec()
        self._session_id = secrets.token_hex(16)
        self._request_id = 0
        self._live_positions: dict[str, tuple[int | None, float | None]] = {}
        """The last `index` and `t` of each live source that has not finished."""
        self._is_open = self._is_connected = False
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._monitor = self._socket.get_monitor_socket()

    def open(self) -> None:
        job, socket = self._job, self._socket
        secure_client(socket, self._key_pair, self._server_key)
        socket.ipv6 = "[" in str(job.segment.worker_config.address)
        socket.maxmsgsize = MAX_MESSAGE_BYTES
        socket.heartbeat_ivl, socket.heartbeat_timeout, socket.connect_timeout = 500, 3000, 1000
        try:
            socket.connect(str(job.segment.worker_config.address))
        except zmq.ZMQError:
            raise UsageError(
                f"{self._description}: specify the address as tcp://HOST:PORT."
            ) from None
        sources = [Source(source.name, "", source.kind) for source in job.sources]
        context = dataclasses.replace(create_run_context(job.plan, job.restarts, ""), inputs={})
        payload = encode_line(OpenPayload(job.segment, sources, context))
        try:
            self._send_request("open", payload, math.inf if job.restarts else _CONNECT_TIMEOUT_S)
            self._is_open = True
        except _ConnectionLostError:
            if not (self._stop_event.is_set() and self._is_live):
                raise StreamfaceError(
                    f"{self._description} does not respond. Check that `streamface worker` runs "
                    "there, and that `worker_key` is its public key."
                ) from None

    def process(self, records: list[SourceRecord]) -> list[SourceRecord]:
        if records and self._is_open:
            try:
                return self._process_remotely(records)
            except _ConnectionLostError as error:
                self._is_open = False
                if not (self._stop_event.is_set() and self._is_live):
                    self._send_offline_statuses(str(error))
                    raise
        # Downstream stages need the status messages to finish their outputs.
        return [record for record in records if isinstance(record, SourceStatus)]

    def close(self, has_failed: bool) -> None:
        try:
            if self._is_open:
                self._is_open = False
                self._send_request(
                    "abandon" if has_failed else "close", b"", _LIVE_RECONNECT_TIMEOUT_S
                )
        except _ConnectionLostError as error:
            log.warning("%s", error)
        finally:
            self._context.destroy(linger=0)

    def _process_remotely(self, records: list[SourceRecord]) -> list[SourceRecord]:
        inputs = self._job.segment.inputs
        encoded_records = [self._codec.encode_record(record, inputs) for record in records]
        payload = self._codec.encode_message(encoded_records, [], [])
        timeout_s = _LIVE_RECONNECT_TIMEOUT_S if self._is_live else _FILE_RECONNECT_TIMEOUT_S
        reply_payload = self._send_request("frames", payload, timeout_s)
        results = self._codec.decode_message(reply_payload).records
        for record, result in zip(records, results, strict=True):
            # The server returns only what it replaced, so an image crosses the network once.
            result.events = result.events or record.events
            if isinstance(result, Frame) and isinstance(record, Frame):
                result.image = result.image or record.image
                result.overlay = result.overlay or record.overlay
            if isinstance(result, SourceStatus) and result.is_final:
                self._live_positions.pop(result.source, None)
            elif result.live:
                self._live_positions[result.source] = (result.index, result.t)
        return results

    def _send_offline_statuses(self, reason: str) -> None:
        """End the open tracks, which subscribers would otherwise treat as still present."""
        statuses: list[SourceRecord] = [
            SourceStatus(source, "offline", reason, index, t, live=True)
            for source, (index, t) in self._live_positions.items()
        ]
        self._send_downstream(statuses)

    def _send_request(self, action: _Action, payload: bytes, reconnect_timeout_s: float) -> bytes:
        """Wait for the reply: indefinitely while connected, else for `reconnect_timeout_s`."""
        self._request_id += 1
        request = Request(PROTOCOL_VERSION, self._session_id, self._request_id, action, payload)
        message = msgspec.msgpack.encode(request)
        if self._is_connected:
            self._socket.send(message)
        last_connected_s = time.monotonic()
        while True:
            readable_sockets, _, _ = zmq.select([self._socket, self._monitor], [], [], timeout=0.2)
            if self._socket in readable_sockets:
                reply = msgspec.msgpack.decode(self._socket.recv(), type=Reply)
                if reply.request_id == self._request_id:
                    break
            if self._monitor in readable_sockets and self._handle_monitor_event():
                self._socket.send(message)
            disconnected_s = time.monotonic() - last_connected_s
            if self._stop_event.is_set():
                reconnect_timeout_s = min(reconnect_timeout_s, _STOPPING_RECONNECT_TIMEOUT_S)
            if self._is_connected:
                last_connected_s = time.monotonic()
            elif disconnected_s > reconnect_timeout_s:
                raise _ConnectionLostError(f"{self._description} cannot be reached.")
        if reply.error:
            self._is_open = False
            reply.error.text = f"{self._description}: {reply.error.text}"
            raise decode_error(reply.error)
        return reply.data

    def _handle_monitor_event(self) -> bool:
        """Read one socket event. Returns whether a connection was established."""
        event = recv_monitor_message(self._monitor)["event"]
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise StreamfaceError(
                f"{self._description} refused our key. Pass our .key file to its --allow option."
            )
        if event == zmq.EVENT_DISCONNECTED and self._is_connected:
            log.warning(
                "Lost the connection to %s. Reconnecting.", self._job.segment.worker_config.address
            )
        if event in (zmq.EVENT_HANDSHAKE_SUCCEEDED, zmq.EVENT_DISCONNECTED):
            self._is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        return event == zmq.EVENT_HANDSHAKE_SUCCEEDED
