"""Runs a pipeline on sources, for the command line and for `streamface.analyze`."""

import atexit
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from streamface.errors import StreamfaceError, UsageError
from streamface.exporters.path_checks import check_plan_outputs
from streamface.exporters.provenance import register_result
from streamface.frame import SourceRecord
from streamface.graph.planning.pipeline import Pipeline, PipelineName, load_pipeline
from streamface.graph.planning.plan_paths import list_outputs
from streamface.graph.planning.registry import load_stage
from streamface.graph.runtime.outcome import RunOutcome
from streamface.graph.runtime.supervisor import Run
from streamface.graph.runtime.worker import FrameObserver
from streamface.jit.cache_directory import ensure_compile_cache
from streamface.media.sources import Source, resolve_sources
from streamface.media.urls import redact_urls
from streamface.system.atomic_files import is_special_file
from streamface.system.file_version import read_file_version

if TYPE_CHECKING:
    from streamface.events.schema import Event

Location = str | int | os.PathLike[str]

# In a worker process, these paths would resolve to that process's file descriptors.
_FILE_DESCRIPTOR_PREFIXES = ("/dev/stdin", "/dev/fd/", "/proc/self/")


def analyze(
    *sources: Location,
    gallery: str | os.PathLike[str] | None = None,
    include: Iterable[str] = (),
    pipeline: PipelineName | Iterable[PipelineName] = "default",
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Generator[Event]:
    """Yield the events of videos, images, directories, cameras or URLs, in order.

    `options` has the keys of `--set`, as in `{"pose.fov_deg": 90}`. Nothing is published unless
    an option of `publish` is set. The run starts with the iteration, blocks on a slow consumer (a
    live source drops frames instead), and stops when the iterator is closed or garbage-collected.
    If a source fails, StreamfaceError is raised after the last event.

    `include` has the values of `--with`, as in `["people"]`. Several `pipeline` names apply in
    order. `overwrite` lets an output replace a file that streamface did not write.
    """
    ensure_compile_cache()
    settings = ({"recognize.gallery": gallery} if gallery else {}) | dict(options or {})
    loaded_pipeline = load_pipeline(pipeline, settings, overwrite=overwrite, include=include)
    if "publish" in loaded_pipeline.stages and not loaded_pipeline.get_options("publish"):
        loaded_pipeline.stages["publish"].setdefault("enabled", False)
    batch_queue: queue.Queue[list[SourceRecord] | None] = queue.Queue(maxsize=1)
    run = prepare_run(
        loaded_pipeline, resolve_pipeline_sources(loaded_pipeline, sources), batch_queue.put
    )
    return _iterate_events(run, batch_queue)


def resolve_pipeline_sources(pipeline: Pipeline, arguments: Iterable[Location]) -> list[Source]:
    """The sources that the pipeline file lists, followed by those in `arguments`."""
    pipeline_arguments = [f"{name}={location}" for name, location in pipeline.sources.items()]
    sources = resolve_sources([*pipeline_arguments, *arguments])
    if not sources:
        raise UsageError(
            "No source is given. Specify a video, an image, a directory, a camera or a URL."
        )
    return sources


def prepare_run(pipeline: Pipeline, sources: list[Source], on_frames: FrameObserver | None) -> Run:
    """Create a run, and validate its pipeline and output paths."""
    if any((source.path or "").startswith(_FILE_DESCRIPTOR_PREFIXES) for source in sources):
        pipeline = pipeline.with_capture_in_main()
    return _CheckedRun(pipeline, sources, on_frames)


class _CheckedRun(Run):
    """Validates the output paths, and registers the output files that plugins write directly."""

    def __init__(
        self, pipeline: Pipeline, sources: list[Source], on_frames: FrameObserver | None
    ) -> None:
        super().__init__(pipeline, sources, on_frames)
        check_plan_outputs(self.plan, pipeline.files)

    def execute(self, on_serving: Callable[[RunOutcome], None] | None = None) -> RunOutcome:
        managing_stages = {
            step.name for step in self.plan.steps if load_stage(step.use).manages_outputs
        }
        versions = {
            output.path: read_file_version(output.path)
            for output in list_outputs(self.plan)
            if not output.live
            and output.stage not in managing_stages
            and not is_special_file(output.path)
        }
        try:
            return super().execute(on_serving)
        finally:
            for path, version in versions.items():
                if read_file_version(path) not in (None, version):
                    register_result(path)


def _iterate_events(
    run: Run, batch_queue: queue.Queue[list[SourceRecord] | None]
) -> Generator[Event]:
    errors: list[BaseException] = []
    finished_event = threading.Event()

    def execute_run() -> None:
        try:
            run.execute()
        except BaseException as error:
            errors.append(error)
        batch_queue.put(None)

    def stop_run() -> None:
        if not finished_event.is_set():
            finished_event.set()
            run.stop()
            while batch_queue.get() is not None:
                pass

    threading.Thread(target=execute_run, name="streamface supervisor", daemon=True).start()
    atexit.register(stop_run)  # An iterator that is still referenced at exit is never closed.
    try:
        while (batch := batch_queue.get()) is not None:
            for record in batch:
                yield from record.events
        finished_event.set()
    finally:
        atexit.unregister(stop_run)
        stop_run()
    for error in errors:
        if isinstance(error, StreamfaceError):
            error.args = (redact_urls(str(error)),)
        raise error
    if failures := run.outcome.failed_sources:
        raise StreamfaceError(redact_urls(" ".join(failures.values())))
