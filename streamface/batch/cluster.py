"""Connecting to an existing Ray cluster, and analysing recordings on it."""

import logging
import os
import signal
import socket
import sys
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from streamface.batch.encryption import DecryptingActor, encrypt_arguments
from streamface.batch.job import AnalysisJob, JobResult
from streamface.errors import StreamfaceError, UsageError
from streamface.media.sources import Source

_MAX_RETRIES = 3
# Surplus actors stay pending: they use nodes that join later, and trigger the autoscaler.
_EXTRA_ACTOR_COUNT = 16


@contextmanager
def connect_to_ray(address: str) -> Iterator[ModuleType]:
    """Connect to the cluster at `address`, and yield the `ray` module."""
    if not all(map(find_spec, ("ray", "grpc", "nacl"))):
        raise StreamfaceError(
            "--ray needs the `ray` extra. In a clone, run: uv tool install --python 3.14 '.[ray]'"
        )
    # Under `uv run`, Ray would upload the working directory, with any gallery and key in it.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # Read when `ray` is imported.
    import ray

    _initialize_ray(ray, address)
    try:
        # Ray prints node failures on standard output, which is reserved for data.
        with redirect_stdout(sys.stderr):
            yield ray
    finally:
        ray.shutdown()


def _initialize_ray(ray: ModuleType, address: str) -> None:
    from unittest import mock

    host, _, port = address.removeprefix("ray://").rpartition(":")
    if address != "auto" and not (host and port.isdecimal() and int(port) < 2**16):
        raise UsageError(f"--ray {address} is not HOST:PORT, ray://HOST:PORT or auto.")
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":
            # Fail fast: `ray.init` retries an unreachable address for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        # Ray stores the command line, with its camera URLs, in the job table. No option stops it.
        with mock.patch("ray._private.utils.get_entrypoint_name", return_value="streamface batch"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError:  # A subclass of OSError.
        raise StreamfaceError(
            f"Authentication with the Ray cluster at {address} failed: the token is missing or "
            "wrong. Run `ray get-auth-token` on the head node, and put its output in "
            "~/.ray/auth_token or RAY_AUTH_TOKEN here. RAY_AUTH_MODE must be as on the head node."
        ) from None
    except ConnectionAbortedError:
        raise StreamfaceError(
            f"The Ray client server at {address} could not start a session. "
            "See ray_client_server.err in the head node's Ray logs."
        ) from None
    except OSError, UnicodeError:
        raise StreamfaceError(
            f"Cannot connect to a Ray cluster at {address}. Start one with `ray start`, "
            "or omit --ray."
        ) from None
    except RuntimeError as error:  # Ray has no exception type for a version mismatch.
        cause = " ".join(str(error).split()).rstrip(".")
        raise StreamfaceError(
            f"Cannot join the Ray cluster at {address}: {cause}. "
            "Use the same versions of Ray and Python on every machine."
        ) from None
    finally:
        # Ray's SIGTERM handler exits immediately, without finalizing the outputs.
        signal.signal(signal.SIGTERM, sigterm_handler)


def run_on_cluster(
    job: AnalysisJob, sources: list[Source], address: str
) -> Generator[tuple[Source, JobResult]]:
    """Yield one result per source, in completion order, retrying after an actor crash.

    Each actor alternates between a handshake, which signals that it is idle, and one source.
    """
    with connect_to_ray(address) as ray:
        actor_class = ray.remote(num_cpus=1, max_restarts=-1)(_AnalysisActor)
        max_actor_count = int(ray.cluster_resources().get("CPU", 0)) + _EXTRA_ACTOR_COUNT
        queued_sources = deque(sources)
        handshakes: dict[object, Any] = {}
        attempts: dict[object, tuple[Any, Source]] = {}
        failure_counts: Counter[Source] = Counter()

        def request_handshake(actor: Any) -> None:
            handshakes[actor.get_handshake.options(max_task_retries=-1).remote()] = actor

        while queued_sources or attempts:
            while len(handshakes) < min(len(queued_sources), max_actor_count - len(attempts)):
                request_handshake(actor_class.remote())
            (reference,), _ = ray.wait([*attempts, *handshakes])
            if reference in handshakes:
                actor = handshakes.pop(reference)
                if not queued_sources:
                    ray.kill(actor)
                    continue
                try:
                    handshake = ray.get(reference)
                except ray.exceptions.RayError as error:
                    raise StreamfaceError(format_ray_error(error)) from None
                source = queued_sources.popleft()
                ciphertext = encrypt_arguments(handshake, job, source)
                attempts[actor.analyse_source.remote(ciphertext)] = actor, source
                continue
            actor, source = attempts.pop(reference)
            request_handshake(actor)
            try:
                result = ray.get(reference)
            except ray.exceptions.RayError as error:
                failure_counts[source] += 1
                is_crash = not isinstance(error, ray.exceptions.RayTaskError)
                should_retry = is_crash and failure_counts[source] <= _MAX_RETRIES
                result = None if should_retry else JobResult(True, format_ray_error(error))
            if result is None:
                queued_sources.appendleft(source)
            else:
                yield source, result


def format_ray_error(error: Exception) -> str:
    return f"A Ray worker failed: {str(error).strip().splitlines()[-1]}"


class _AnalysisActor(DecryptingActor):
    def analyse_source(self, ciphertext: bytes) -> JobResult | None:
        """Return the job's result, or None if this actor was restarted since the handshake."""
        if (arguments := self._decrypt_arguments(ciphertext)) is None:
            return None
        job, source = arguments
        return job(source)
