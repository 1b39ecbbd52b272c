"""Calls a segment's stages in order, and keeps an instance of each for every source."""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import NamedTuple

from streamface.errors import StreamfaceError
from streamface.frame import Frame, SourceRecord, SourceStatus
from streamface.graph.planning.plan import Plan, Step
from streamface.graph.planning.registry import format_exception, load_stage
from streamface.graph.runtime.watchdog import CLOSING, FIRST_FRAME, IDLE, OPENING, Heartbeat
from streamface.graph.stage import Context, ServingStage, SourceStage, Stage
from streamface.media.sources import Source

log = logging.getLogger(__name__)


class _StageInstance(NamedTuple):
    step_index: int
    name: str
    stage: Stage


class StageCrashError(StreamfaceError):
    """A stage hung or raised an unexpected exception. Restarting its worker may recover."""


def create_run_context(plan: Plan, restart_count: int, run_directory: str) -> Context:
    return Context(
        sources=tuple(source.name for source in plan.sources),
        inputs={source.name: source.path for source in plan.sources if source.path},
        live=any(source.live for source in plan.sources),
        recordings=frozenset(source.name for source in plan.sources if not source.live),
        overwrite=plan.overwrite,
        provided=plan.provided,
        needed=plan.needed,
        restarts=restart_count,
        run_directory=run_directory,
    )


def wrap_stage_error(stage_name: str, operation: str, error: BaseException) -> StreamfaceError:
    """Convert an exception from a stage. `operation` follows "failed", as in "to start"."""
    if isinstance(error, StreamfaceError):
        return error
    log.debug("The stage '%s' raised:", stage_name, exc_info=error)
    crash_error = StageCrashError(
        f"The stage '{stage_name}' failed {operation}: {format_exception(error)}"
    )
    crash_error.__cause__ = error
    return crash_error


class StageChain:
    def __init__(
        self,
        steps: list[Step],
        sources: list[Source],
        context: Context,
        heartbeat: Heartbeat,
        in_terminal: bool = False,
    ) -> None:
        self._steps = [
            (step_index, step, load_stage(step.use).shared)
            for step_index, step in enumerate(steps)
            if not issubclass(load_stage(step.use), SourceStage)
        ]
        self._sources = {source.name: source for source in sources}
        self._context = context
        self._heartbeat = heartbeat
        self._in_terminal = in_terminal
        self._shared_instances: dict[int, _StageInstance] = {}
        self._instances_by_source: dict[str, list[_StageInstance]] = {}
        self._has_ended_source = self._has_processed_frame = False
        self._call_count = 0
        self._steps_after_events = {index for index, step in enumerate(steps) if step.after_events}

    def open(self) -> None:
        """Open the instances for live sources and the first file. Later files open on demand."""
        for step_index, step, is_shared in self._steps:
            if is_shared and (instance := self._open_instance(step_index, step, self._context)):
                self._shared_instances[step_index] = instance
        live_sources = [source for source in self._sources.values() if source.live]
        file_sources = [source for source in self._sources.values() if not source.live]
        for source in live_sources + file_sources[:1]:
            self._open_source(source)

    def process(self, records: list[SourceRecord]) -> list[SourceRecord]:
        for record in records:
            instances = self._instances_by_source.get(record.source)
            if instances is None:
                instances = self._open_source(self._sources[record.source])
            self._call_stages(record, instances)
            if isinstance(record, SourceStatus) and record.is_final:
                self._has_ended_source |= record.state == "ended"
                finished_instances = self._pop_source_instances(record.source)
                self._close_instances(finished_instances, has_failed=record.state == "failed")
        return records

    def detach_serving_stages(self) -> Callable[[], None] | None:
        """Exclude each `ServingStage` from `close`. Returns the function that closes them, if any.

        If no source ended successfully, there is nothing to serve.
        """
        instances = [
            instance
            for instance in self._shared_instances.values()
            if isinstance(instance.stage, ServingStage)
        ]
        if not (instances and self._has_ended_source):
            return None
        for instance in instances:
            del self._shared_instances[instance.step_index]
        return partial(self._close_instances, instances, has_failed=False)

    def close(self, has_failed: bool) -> None:
        """Close every instance. Those whose source had no final status are closed as failed."""
        # If a step hangs, the supervisor calls this from another thread to close the other steps.
        hung_step_index = self._heartbeat[0]
        source_instances = [
            instance
            for source in list(self._instances_by_source)
            for instance in self._pop_source_instances(source)
            if instance.step_index != hung_step_index
        ]
        shared_instances = [
            self._shared_instances.pop(step_index)
            for step_index in list(self._shared_instances)
            if step_index != hung_step_index
        ]
        try:
            self._close_instances(source_instances, has_failed=True)
        finally:
            self._close_instances(shared_instances, has_failed or not self._has_ended_source)

    def _open_source(self, source: Source) -> list[_StageInstance]:
        context = dataclasses.replace(self._context, source=source.name, live=source.live)
        instances = self._instances_by_source[source.name] = []
        for step_index, step, is_shared in self._steps:
            if is_shared:
                instances.append(self._shared_instances[step_index])
            elif instance := self._open_instance(step_index, step, context):
                instances.append(instance)
        return instances

    def _call_stages(self, record: SourceRecord, instances: list[_StageInstance]) -> None:
        heartbeat = self._heartbeat
        self._call_count += 1
        heartbeat[1] = self._call_count
        if not self._has_processed_frame and isinstance(record, Frame):
            self._has_processed_frame, heartbeat[1] = True, FIRST_FRAME
        stage_ms = record.stage_ms if isinstance(record, Frame) else {}
        start_s = perf_counter()
        for step_index, name, stage in instances:
            heartbeat[0] = step_index
            emitted_count = len(record.emitted)
            try:
                if isinstance(record, Frame):
                    stage.process(record)
                else:
                    stage.stream_changed(record)
                for track_id in record.ended_tracks:
                    stage.track_ended(track_id)
            except (Exception, SystemExit) as error:
                heartbeat[0] = IDLE
                raise wrap_stage_error(name, f"on {_format_record(record)}", error)  # noqa: B904
            if len(record.emitted) > emitted_count and step_index in self._steps_after_events:
                self._steps_after_events.remove(step_index)
                log.warning(
                    "The events that '%s' emits are not published, because it runs after the "
                    "`events` stage. To emit, a stage must not set `side_branch` or need `events`.",
                    name,
                )
            end_s = perf_counter()
            stage_ms[name] = (end_s - start_s) * 1000
            start_s = end_s
        heartbeat[0] = IDLE

    def _pop_source_instances(self, source: str) -> list[_StageInstance]:
        instances = self._instances_by_source.pop(source, [])
        return [instance for instance in instances if not instance.stage.shared]

    def _close_instances(self, instances: list[_StageInstance], has_failed: bool) -> None:
        errors = []
        for step_index, name, stage in instances:
            stage.run_failed = has_failed
            try:
                with self._monitor_call(step_index, name, CLOSING):
                    stage.close()
            except StreamfaceError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _open_instance(
        self, step_index: int, step: Step, context: Context
    ) -> _StageInstance | None:
        """Returns None if the step is enabled only for other sources."""
        with self._monitor_call(step_index, step.name, OPENING):
            stage = step.create_stage(context)
            if not (stage.shared or stage.enabled() or stage.provides_on_demand & context.needed):
                return None
            if isinstance(stage, ServingStage):
                stage.in_terminal = self._in_terminal
            stage.open()
        return _StageInstance(step_index, step.name, stage)

    @contextmanager
    def _monitor_call(self, step_index: int, name: str, call_id: float) -> Iterator[None]:
        """Expose an `OPENING` or `CLOSING` call to the watchdog, and wrap its exceptions."""
        self._heartbeat[0], self._heartbeat[1] = step_index, call_id
        try:
            yield
        except (Exception, SystemExit) as error:
            raise wrap_stage_error(name, "to start" if call_id == OPENING else "to finish", error)  # noqa: B904
        finally:
            self._heartbeat[0], self._heartbeat[1] = IDLE, 0


def _format_record(record: SourceRecord) -> str:
    if isinstance(record, Frame):
        return f"frame {record.index} of {record.source}"
    return f"the status '{record.state}' of {record.source}"
