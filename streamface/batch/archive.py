"""Determines which recordings of an archive are pending, and analyses them."""

import os
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from streamface.batch.cluster import run_on_cluster
from streamface.batch.fingerprints import fingerprint_metadata, fingerprint_settings
from streamface.batch.inputs import BatchInputs
from streamface.batch.job import AnalysisJob, JobResult
from streamface.batch.pool import run_locally
from streamface.batch.results import EVENTS_SUFFIX, ResultStore
from streamface.errors import StreamfaceError, UsageError
from streamface.exporters.files import translate_write_errors
from streamface.graph.planning.paths import (
    SOURCE_PLACEHOLDER,
    expand_template,
    has_source_placeholder,
)
from streamface.graph.planning.pipeline import Pipeline
from streamface.graph.planning.plan import Plan, plan_pipeline
from streamface.graph.planning.plan_paths import list_input_paths, list_outputs
from streamface.media.sources import Source, parse_source, sanitize_name
from streamface.system.resources import get_cpu_count


class ArchiveBatch:
    """The constructor validates the pipeline and paths, and loads the results of earlier runs."""

    def __init__(
        self, arguments: Iterable[str], output_directory: Path, pipeline: Pipeline
    ) -> None:
        output_directory = output_directory.expanduser().resolve()
        self._pipeline = pipeline = pipeline.with_single_worker()
        pipeline.set_option("jsonl.path", SOURCE_PLACEHOLDER + EVENTS_SUFFIX)
        pipeline.set_option("publish.enabled", False)
        if gallery_path := pipeline.stages.get("recognize", {}).get("gallery"):
            gallery_path = Path(gallery_path).expanduser().resolve()
            if not gallery_path.is_file():
                raise StreamfaceError(
                    f"The gallery {gallery_path} does not exist. Create it with `enroll`."
                )
            pipeline.set_option("recognize.gallery", gallery_path)
        # The placeholder source "any" represents every source without per-source options.
        source_names = dict.fromkeys(["any", *pipeline.sources])
        plan = plan_pipeline(pipeline, [Source(name, "any.mp4", "video") for name in source_names])
        self._suffixes = _find_output_suffixes(plan)
        if "jsonl.path" not in self._suffixes:
            raise UsageError("A batch writes each file's events, so jsonl.enabled must be true.")
        self._assigns_people = any(step.name == step.use == "people" for step in plan.steps)
        self._dependencies = {
            path.absolute(): fingerprint_metadata(path)
            for path in list_input_paths(plan)
            if path.exists()
        }
        self.results = results = ResultStore(
            output_directory,
            self._suffixes.values(),
            fingerprint_settings(plan),
            pipeline.overwrite,
        )
        inputs = BatchInputs(arguments, output_directory)
        self.ignored_inputs = {
            path: reason
            for path, reason in inputs.ignored_inputs.items()
            if not results.is_result(path)
        }
        self.pending_sources: list[Source] = []
        for path, preferred_name in inputs.recordings.items():
            if not results.is_result(path):
                name = results.add_input(path, preferred_name)
                if path not in results.finished_results:
                    self.pending_sources.append(
                        replace(parse_source(str(path)), name=sanitize_name(name.name))
                    )
        results.check_outputs([*self._dependencies, *pipeline.files])

    def run(
        self, worker_count: int | None, ray_address: str | None
    ) -> Generator[tuple[Source, JobResult]]:
        """Analyse the pending recordings. The summary is written even after an exception."""
        results = self.results
        # Largest first, so that one long job does not run alone at the end of the batch.
        sources = sorted(self.pending_sources, key=lambda source: -os.path.getsize(source.location))
        worker_count = worker_count or get_cpu_count()
        if ray_address or len(sources) >= worker_count > 1:
            self._pipeline.stages["capture"].setdefault("threads", 1)
        results.clear_staging()
        paths = [Path(source.location) for source in self.pending_sources]
        job = AnalysisJob(
            self._pipeline,
            self._suffixes,
            results.staging_directory,
            self._dependencies,
            results.allocate_person_id_ranges(paths) if self._assigns_people else {},
        )
        with translate_write_errors(results.directory):
            results.staging_directory.mkdir(parents=True, exist_ok=True)
        try:
            if ray_address and sources:
                job_results = run_on_cluster(job, sources, ray_address)
            else:
                job_results = run_locally(job, sources, worker_count)
            with closing(job_results):
                for source, result in job_results:
                    results.record_result(Path(source.location), result)
                    yield source, result
        finally:
            results.clear_staging()
            results.write_summary(self.ignored_inputs)


def _find_output_suffixes(plan: Plan) -> dict[str, str]:
    """Return each output's file name suffix (the text after {source}), keyed by STAGE.OPTION."""
    steps = {step.name: step for step in plan.steps}
    suffixes = {}
    for output in list_outputs(plan):
        key = f"{output.stage}.{output.option}"
        step = steps[output.stage]
        is_per_source = any(output.option in options for options in step.source_options.values())
        value = step.resolve_options(plan.sources[0].name)[output.option]
        if is_per_source or not isinstance(value, str | os.PathLike):
            raise UsageError(f"In a batch, {key} must be one path, the same for all sources.")
        file_name = Path(output.template).name
        if has_source_placeholder(file_name):
            suffixes[key] = str(expand_template(file_name, "\0")).rpartition("\0")[2]
        else:
            suffixes[key] = output.path.suffix
    return suffixes
