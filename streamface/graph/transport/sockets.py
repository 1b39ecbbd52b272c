"""A worker's ZeroMQ sockets: one PULL socket, and a PUSH socket for each destination worker."""

import os
import socket
from collections import defaultdict
from contextlib import ExitStack
from typing import NamedTuple

import msgspec
import zmq

from streamface.graph.planning.job import WorkerAddress, WorkerJob, list_worker_addresses
from streamface.graph.transport.codec import (
    MAX_MESSAGE_BYTES,
    Ack,
    FrameCodec,
    MalformedMessageCounter,
    WorkerMessage,
)

_RECEIVE_TIMEOUT_MS = 200
_LINGER_MS = 60_000
_ABORT_LINGER_MS = 100


def choose_endpoints(worker_count: int, run_directory: str) -> list[str]:
    paths = [os.path.join(run_directory, str(index)) for index in range(worker_count)]
    if zmq.has("ipc") and len(os.fsencode(paths[-1])) < zmq.IPC_PATH_MAX_LEN:
        return [f"ipc://{path}" for path in paths]
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in paths]
        return [f"tcp://127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


class _PendingMessage(NamedTuple):
    records: list[msgspec.Raw]
    acks: list[Ack]
    finished_sources: list[str]


class WorkerSockets:
    """One thread may receive while another sends. The `add_` methods buffer until `flush`."""

    def __init__(self, job: WorkerJob, codec: FrameCodec) -> None:
        self._job = job
        self._codec = codec
        self._endpoints = dict(zip(list_worker_addresses(job.plan), job.endpoints, strict=True))
        self._source_indices = {source.name: index for index, source in enumerate(job.plan.sources)}
        self._replica_counts = [
            job.plan.get_replica_count(index) for index in range(len(job.plan.segments))
        ]
        self._context = zmq.Context()
        # Credits bound every queue, so no socket needs a high-water mark, and no send blocks.
        self._context.sndhwm = self._context.rcvhwm = 0
        self._context.reconnect_ivl = 20
        self._pull_socket = self._context.socket(zmq.PULL)
        self._pull_socket.rcvtimeo = _RECEIVE_TIMEOUT_MS
        self._pull_socket.maxmsgsize = MAX_MESSAGE_BYTES
        self._authenticator = None
        if key_pair := job.socket_keys:
            from streamface.system.keys import secure_server

            self._authenticator = secure_server(self._pull_socket, key_pair, {key_pair[0]})
        self._pull_socket.bind(self._endpoints[job.address])
        self._push_sockets: dict[WorkerAddress, zmq.Socket] = {}
        self._pending_messages: defaultdict[WorkerAddress, _PendingMessage] = defaultdict(
            lambda: _PendingMessage([], [], [])
        )
        self._malformed_counter = MalformedMessageCounter()

    def receive_message(self) -> WorkerMessage | None:
        """Returns None after `_RECEIVE_TIMEOUT_MS`, so that the caller can check for an abort."""
        try:
            payload = self._pull_socket.recv()
        except zmq.Again:
            return None
        if not payload.startswith(self._job.token):
            self._malformed_counter.record_message("it does not start with this run's token")
            return None
        return self._codec.decode_message(payload[len(self._job.token) :])

    def add_record(self, segment_index: int, source: str, record: msgspec.Raw) -> None:
        self._get_pending_message(segment_index, source).records.append(record)

    def add_ack(self, segment_index: int, ack: Ack) -> None:
        self._get_pending_message(segment_index, ack.source).acks.append(ack)

    def add_finished_source(self, segment_index: int, source: str) -> None:
        self._get_pending_message(segment_index, source).finished_sources.append(source)

    def flush(self) -> None:
        for address, message in self._pending_messages.items():
            push_socket = self._push_sockets.get(address) or self._connect_socket(address)
            push_socket.send(self._job.token + self._codec.encode_message(*message))
        self._pending_messages.clear()

    def interrupt_receive(self) -> None:
        """Make a `receive_message` call in another thread return immediately."""
        empty_message = self._job.token + self._codec.encode_message([], [], [])
        self._connect_socket(self._job.address).send(empty_message)

    def close(self, deliver_pending: bool) -> None:
        linger_ms = _LINGER_MS if deliver_pending else _ABORT_LINGER_MS
        for (segment_index, _), push_socket in self._push_sockets.items():
            push_socket.close(linger_ms if segment_index > self._job.address[0] else 0)
        self._pull_socket.close(0)
        if self._authenticator:
            self._authenticator.stop()
        self._context.term()

    def _get_pending_message(self, segment_index: int, source: str) -> _PendingMessage:
        replica_index = self._source_indices[source] % self._replica_counts[segment_index]
        return self._pending_messages[segment_index, replica_index]

    def _connect_socket(self, address: WorkerAddress) -> zmq.Socket:
        push_socket = self._push_sockets[address] = self._context.socket(zmq.PUSH)
        if key_pair := self._job.socket_keys:
            from streamface.system.keys import secure_client

            secure_client(push_socket, key_pair, key_pair[0])
        push_socket.connect(self._endpoints[address])
        return push_socket
