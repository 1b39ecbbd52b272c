"""Runs live cameras as restartable Ray actors. The driver numbers and publishes their events."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

from msgspec.structs import replace

from streamface.batch.cluster import connect_to_ray, format_ray_error
from streamface.batch.encryption import DecryptingActor, encrypt_arguments
from streamface.errors import StreamfaceError, UsageError
from streamface.frame import SourceRecord, SourceStatus, StreamState
from streamface.graph.planning.pipeline import Pipeline
from streamface.graph.planning.plan import Plan, Step, plan_pipeline
from streamface.graph.planning.registry import load_stage
from streamface.graph.runtime.chain import StageChain, create_run_context
from streamface.graph.runtime.outcome import RunOutcome
from streamface.graph.runtime.renumbering import RecordRenumberer, offset_track_ids
from streamface.graph.runtime.source_reader import INTERRUPTED
from streamface.graph.runtime.supervisor import Run
from streamface.graph.runtime.watchdog import IDLE
from streamface.graph.stage import Stage
from streamface.media.sources import Source
from streamface.media.urls import redact_urls

_POLL_INTERVAL_S = 0.5
_STOP_TIMEOUT_S = 10.0
_VIEW_EXPORT_STAGE = "view_export"


class ViewExportStage(Stage):
    """Makes an actor compute the embeddings that the driver's `people` stage reads."""

    needs = {"embeddings"}


class ClusterRun:
    """Has the interface of `Run`, but analyses each camera in an actor on a Ray cluster."""

    def __init__(
        self,
        pipeline: Pipeline,
        sources: list[Source],
        address: str,
        on_records: Callable[[list[SourceRecord]], None],
    ) -> None:
        self._pipeline = pipeline.with_single_worker()
        self._sources, self._address, self._on_records = sources, address, on_records
        self.plan = plan_pipeline(self._pipeline, sources)
        for step in reversed(self.plan.steps):
            if load_stage(step.use).side_branch:
                raise UsageError(
                    f"Cameras on a cluster produce only events, so the stage '{step.name}' "
                    "cannot run. Use `streamface run` for image outputs."
                )
        self._local_steps = _select_driver_steps(self.plan)
        for step in self._local_steps:
            self._pipeline.set_option(f"{step.name}.enabled", False)
        if "people" in self.plan.provided:
            self._pipeline.set_option(_VIEW_EXPORT_STAGE + ".use", f"{__name__}:ViewExportStage")
        self._stop_requested = threading.Event()
        self._stop_deadline_s = float("inf")

    def stop(self) -> None:
        self._stop_deadline_s = min(self._stop_deadline_s, time.monotonic() + _STOP_TIMEOUT_S)
        self._stop_requested.set()

    def execute(self) -> RunOutcome:
        outcome = RunOutcome([source.name for source in self._sources])
        context = create_run_context(self.plan, 0, "")
        chain = StageChain(self._local_steps, self.plan.sources, context, [IDLE, 0])
        received_batches: queue.Queue[list[SourceRecord]] = queue.Queue(len(self._sources))

        def deliver_records(records: list[SourceRecord]) -> None:
            outcome.record_frames(chain.process(records))
            self._on_records(records)

        has_failed = True
        try:
            chain.open()
            with connect_to_ray(self._address) as ray:
                proxies = [
                    _CameraProxy(ray, self._pipeline, source, self._stop_requested)
                    for source in self._sources
                ]
                for proxy in proxies:
                    threading.Thread(
                        target=proxy.relay_records, args=(received_batches.put,), daemon=True
                    ).start()
                while (
                    len(outcome.finished_sources) < len(proxies)
                    and time.monotonic() < self._stop_deadline_s
                ):
                    with suppress(queue.Empty):
                        deliver_records(received_batches.get(timeout=_POLL_INTERVAL_S))
                for proxy in proxies:
                    if proxy.source.name not in outcome.finished_sources:
                        deliver_records([proxy.create_status("ended", INTERRUPTED)])
            has_failed = False
        finally:
            self._stop_requested.set()
            chain.close(has_failed)
        return outcome


class _CameraActor(DecryptingActor):
    """Analyses one camera. After a failure, Ray restarts it without state, on any node."""

    def __init__(self) -> None:
        super().__init__()
        self._run: Run | None = None

    def start_run(self, ciphertext: bytes) -> None:
        """Start the run, unless the actor was restarted since the handshake."""
        if (arguments := self._decrypt_arguments(ciphertext)) is None:
            return
        pipeline, source = arguments
        if self._run:
            self._run.stop()
        # When this queue is full, the run blocks and drops frames, like any overloaded live run.
        batches: queue.Queue[list[SourceRecord]] = queue.Queue(32)
        keep_crops = _VIEW_EXPORT_STAGE in pipeline.stages  # The visit log stores them.

        def enqueue_records(records: list[SourceRecord]) -> None:
            batches.put([_strip_images(record, keep_crops) for record in records])

        def execute_run(run: Run) -> None:
            try:
                run.execute()
            except StreamfaceError as error:
                reason = redact_urls(str(error))
                batches.put([SourceStatus(source.name, "failed", reason, live=True)])

        self._run, self._batches = Run(pipeline, [source], enqueue_records), batches
        self._thread = threading.Thread(target=execute_run, args=(self._run,), daemon=True)
        self._thread.start()

    def poll_records(self, should_stop: bool) -> list[SourceRecord] | None:
        """Return the records since the last call, or None if the actor has no active run."""
        if self._run is None:
            return None
        if should_stop:
            self._run.stop()
        try:
            records = self._batches.get(timeout=_POLL_INTERVAL_S)
        except queue.Empty:
            return [] if self._thread.is_alive() else None
        for _ in range(self._batches.qsize()):
            records += self._batches.get()
        return records


class _CameraProxy:
    """Polls one actor, and keeps frame indices, times and track ids increasing across restarts."""

    def __init__(
        self, ray: ModuleType, pipeline: Pipeline, source: Source, stop_requested: threading.Event
    ) -> None:
        self._ray, self._stop_requested, self.source = ray, stop_requested, source
        self._pipeline = pipeline.with_single_worker()
        self._pipeline.sources = {}  # A node must not receive the URLs of other cameras.
        self._pipeline.source_options = {
            name: tables for name, tables in pipeline.source_options.items() if name == source.name
        }
        # SPREAD applies only to actors that reserve resources; 0.01 CPU fits any surviving node.
        actor_class = ray.remote(num_cpus=0.01, max_restarts=-1, scheduling_strategy="SPREAD")(
            _CameraActor
        )
        self._actor = actor_class.remote()
        self._position = [0.0] * 3
        self._renumberer = RecordRenumberer(source.name, True, self._position)
        self._restart_count = 0
        self._is_online = False

    def create_status(self, state: StreamState, reason: str) -> SourceStatus:
        return self._renumberer.create_status(state, reason)

    def relay_records(self, deliver_records: Callable[[list[SourceRecord]], None]) -> None:
        errors = self._ray.exceptions
        while not self._stop_requested.is_set():
            try:
                if self._relay_session(deliver_records):
                    return
            except (errors.RayTaskError, errors.ActorDiedError) as error:
                deliver_records([self.create_status("failed", format_ray_error(error))])
                return
            except StreamfaceError as error:
                deliver_records([self.create_status("failed", str(error))])
                return
            except errors.RayError:
                self._stop_requested.wait(_POLL_INTERVAL_S)
            if self._is_online:
                self._is_online = False
                reason = "The camera's Ray actor died, and is restarting."
                deliver_records([self.create_status("offline", reason)])
            self._renumberer = RecordRenumberer(self.source.name, True, self._position)
            if self._renumberer.index_offset:  # Before the first frame, no track id is in use.
                self._restart_count += 1
        deliver_records([self.create_status("ended", INTERRUPTED)])

    def _relay_session(self, deliver_records: Callable[[list[SourceRecord]], None]) -> bool:
        """Relay records until the actor restarts (return False) or the source ends (True)."""
        handshake = self._ray.get(self._actor.get_handshake.remote())
        ciphertext = encrypt_arguments(handshake, self._pipeline, self.source)
        self._ray.get(self._actor.start_run.remote(ciphertext))
        is_stop_sent = False
        while True:
            should_stop = self._stop_requested.is_set() and not is_stop_sent
            is_stop_sent |= should_stop
            records = self._ray.get(self._actor.poll_records.remote(should_stop))
            if records is None:
                return False
            now_s = time.monotonic()
            for record_count, record in enumerate(records, 1):
                self._renumberer.renumber_record(record, now_s)
                offset_track_ids(record, self._restart_count)
                if not isinstance(record, SourceStatus):
                    self._renumberer.advance_position(record, now_s)
                elif record.is_final:
                    deliver_records(records[:record_count])
                    return True
                else:
                    self._is_online = record.state == "online"
            if records:
                deliver_records(records)


def _select_driver_steps(plan: Plan) -> list[Step]:
    """The steps that need every source: `people` and its readers, `events`, and the outputs."""
    steps, driver_outputs = [], set[str]()
    for step in plan.steps:
        stage_class = load_stage(step.use)
        reads_driver_output = bool((stage_class.needs | stage_class.uses) & driver_outputs)
        if step.use in ("people", "events") or step.after_events or reads_driver_output:
            if reads_driver_output and "image" in stage_class.needs:
                raise UsageError(
                    f"The stage '{step.name}' needs the image, but on a cluster it runs in the "
                    "driver, which receives no images. Use `streamface run`."
                )
            steps.append(step)
            driver_outputs |= stage_class.provides
    return steps


def _strip_images(record: SourceRecord, keep_crops: bool) -> SourceRecord:
    if isinstance(record, SourceStatus):
        return record
    faces = [
        replace(face, crop=face.crop if keep_crops else None, normalized=None)
        for face in record.faces
    ]
    return replace(record, faces=faces, image=None, overlay=None)
