"""The server for `RemoteChain`: runs stages for clients that have an authorized key."""

import logging
import os
import threading
import time
from contextlib import ExitStack

import msgspec
import zmq

from streamface.errors import StreamfaceError, UsageError
from streamface.frame import Frame
from streamface.graph.remote.client import PROTOCOL_VERSION, OpenPayload, Reply, Request
from streamface.graph.runtime.chain import StageChain
from streamface.graph.runtime.control import WorkerLostError, decode_line, encode_error
from streamface.graph.runtime.watchdog import CHECK_INTERVAL_S, Watchdog, is_compiling
from streamface.graph.transport.codec import MAX_MESSAGE_BYTES, FrameCodec, MalformedMessageCounter
from streamface.system.keys import KeyPair, secure_server

log = logging.getLogger(__name__)

_SESSION_IDLE_TIMEOUT_S = 600.0


class _RemoteSession:
    """One client's stages, and the last reply, which is resent if the request is repeated."""

    def __init__(self) -> None:
        self.chain: StageChain | None = None
        self.watchdog: Watchdog | None = None
        self.last_reply = Reply(0)
        self.last_request_s = time.monotonic()
        self._codec = FrameCodec()
        self._downstream_inputs: frozenset[str] = frozenset()

    def handle_request(self, request: Request) -> bytes:
        if request.protocol != PROTOCOL_VERSION:
            raise StreamfaceError(
                f"It uses protocol {PROTOCOL_VERSION}, but the run uses {request.protocol}. "
                "Install the same version of streamface on both machines."
            )
        if request.action == "open":
            self._open_chain(decode_line(request.data, OpenPayload))
        elif self.chain is None:
            raise WorkerLostError("It was restarted, and has lost this run's state.")
        elif request.action == "frames":
            return self._process_records(self.chain, request.data)
        else:
            self.close(has_failed=request.action == "abandon")
        return b""

    def close(self, has_failed: bool) -> None:
        chain, self.chain = self.chain, None
        if chain:
            chain.close(has_failed)

    def _open_chain(self, payload: OpenPayload) -> None:
        steps, heartbeat = payload.segment.steps, [0.0] * 3
        log.info("Running %s.", ", ".join(step.name for step in steps))
        self._downstream_inputs = payload.segment.downstream_inputs
        self.watchdog = Watchdog(steps, heartbeat)
        self.chain = StageChain(steps, payload.sources, payload.context, heartbeat)
        self.chain.open()

    def _process_records(self, chain: StageChain, payload: bytes) -> bytes:
        encoded_records = []
        for record in self._codec.decode_message(payload).records:
            if isinstance(record, Frame):
                image, overlay = record.image, record.overlay
                chain.process([record])
                # The client still has the images that no stage replaced.
                record.image = None if record.image is image else record.image
                record.overlay = None if record.overlay is overlay else record.overlay
            else:
                chain.process([record])
            encoded_records.append(self._codec.encode_record(record, self._downstream_inputs))
        return self._codec.encode_message(encoded_records, [], [])


class WorkerServer:
    def __init__(self, key_pair: KeyPair, allowed_keys: set[bytes]) -> None:
        self._key_pair = key_pair
        self._allowed_keys = allowed_keys
        self._sessions: dict[str, _RemoteSession] = {}
        self._malformed_counter = MalformedMessageCounter()

    def serve(self, endpoint: str) -> None:
        """Runs until it is interrupted."""
        with ExitStack() as stack:
            context = stack.enter_context(zmq.Context())
            socket = stack.enter_context(context.socket(zmq.ROUTER))
            stack.callback(secure_server(socket, self._key_pair, self._allowed_keys).stop)
            stack.callback(self._close_sessions, idle_timeout_s=0)
            socket.linger, socket.maxmsgsize, socket.ipv6 = 0, MAX_MESSAGE_BYTES, "[" in endpoint
            # The timeout is long, as a large batch on a slow network delays heartbeat replies.
            socket.heartbeat_ivl, socket.heartbeat_timeout = 1000, 60_000
            try:
                socket.bind(endpoint)
            except zmq.ZMQError as error:
                raise UsageError(
                    f"Cannot listen on {endpoint}: {zmq.strerror(error.errno or 0)}. "
                    "Specify tcp://ADDRESS:PORT, with an address of this machine and a free port."
                ) from None
            log.info("Listening on %s", socket.get_string(zmq.LAST_ENDPOINT))
            threading.Thread(target=self._monitor_sessions, daemon=True).start()
            while True:
                if socket.poll(1000):
                    self._serve_request(socket)
                self._close_sessions(_SESSION_IDLE_TIMEOUT_S)

    def _serve_request(self, socket: zmq.Socket) -> None:
        routing_id, *parts = socket.recv_multipart()
        try:
            request = msgspec.msgpack.decode(parts[0], type=Request)
            session = self._sessions.setdefault(request.session, _RemoteSession())
            if request.request_id > session.last_reply.request_id:
                session.last_reply = self._create_reply(session, request)
        except (msgspec.DecodeError, ValueError, KeyError) as error:
            self._malformed_counter.record_message(error)
            return
        session.last_request_s = time.monotonic()
        socket.send_multipart([routing_id, msgspec.msgpack.encode(session.last_reply)])

    def _create_reply(self, session: _RemoteSession, request: Request) -> Reply:
        try:
            return Reply(request.request_id, session.handle_request(request))
        except StreamfaceError as error:
            log.warning("%s", error)
            self._abort_session(session)
            return Reply(request.request_id, error=encode_error(error))

    def _close_sessions(self, idle_timeout_s: float) -> None:
        for session_id, session in list(self._sessions.items()):
            if time.monotonic() - session.last_request_s >= idle_timeout_s:
                self._abort_session(self._sessions.pop(session_id))

    def _abort_session(self, session: _RemoteSession) -> None:
        try:
            session.close(has_failed=True)
        except StreamfaceError as error:
            log.warning("%s", error)

    def _monitor_sessions(self) -> None:
        while True:
            time.sleep(CHECK_INTERVAL_S)
            sessions = list(self._sessions.values())
            for watchdog in filter(None, [session.watchdog for session in sessions]):
                if is_compiling():
                    watchdog.reset_timer()
                elif hang_message := watchdog.detect_hang():
                    # A thread cannot be killed, so exit for the service manager to restart.
                    log.error("Error: %s", hang_message)
                    os._exit(1)
