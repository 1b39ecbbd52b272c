"""`streamface batch`."""

import logging
import os
import sys
from collections import Counter
from contextlib import closing

import click

from streamface.api.analysis import prepare_run, resolve_pipeline_sources
from streamface.batch.archive import ArchiveBatch
from streamface.batch.cluster_run import ClusterRun
from streamface.cli.output_options import overwrite_option
from streamface.cli.pipeline_options import configure_pipeline, feature_option, pipeline_option
from streamface.cli.progress import ProgressReporter
from streamface.cli.signals import stop_on_signals
from streamface.errors import UsageError
from streamface.graph.planning.paths import escape_template, expand_template
from streamface.graph.planning.pipeline import Pipeline
from streamface.media.sources import is_live

log = logging.getLogger(__name__)

DEFAULT_DIRECTORY = "streamface-results"


@click.command("batch")
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option(
    "-o",
    "--out",
    "output_argument",
    metavar="DIRECTORY",
    help=f"Output directory [{DEFAULT_DIRECTORY}].",
)
@click.option(
    "--csv", "write_csv", is_flag=True, help="Also write an OpenFace-format CSV file per input."
)
@click.option("--video", "write_video", is_flag=True, help="Also write an overlay video per input.")
@click.option("--gallery", metavar="FILE", help="Identify the people enrolled in this gallery.")
@click.option(
    "-j",
    "--jobs",
    "worker_count",
    type=click.IntRange(1),
    help="Number of local worker processes [one per core].",
)
@click.option(
    "--ray", "ray_address", metavar="ADDRESS", help="Use this Ray cluster: HOST:PORT, or auto."
)
@click.option("--publish", metavar="ENDPOINT", help="Publish camera events on this endpoint.")
@feature_option
@pipeline_option
@overwrite_option
@click.option(
    "--set", "settings", metavar="STAGE.OPTION=VALUE", multiple=True, help="Set a stage option."
)
def command(
    inputs: tuple[str, ...],
    output_argument: str | None,
    write_csv: bool,
    write_video: bool,
    gallery: str | None,
    worker_count: int | None,
    ray_address: str | None,
    publish: str | None,
    features: tuple[str, ...],
    pipeline_names: tuple[str, ...],
    overwrite: bool,
    settings: tuple[str, ...],
) -> None:
    """Analyse an archive on all cores or on a Ray cluster, or distribute cameras over a cluster.

    An INPUT is a file, a directory (searched recursively) or a quoted glob pattern such as
    'day*/**/*.mp4'. Each input produces an events file and a row in summary.csv. A repeated run
    analyses only new, changed or failed inputs. With --ray, the INPUTs can instead be camera URLs.
    """
    pipeline = configure_pipeline(
        pipeline_names, settings, False, overwrite, features, gallery=gallery, publish=publish
    )
    output_directory = expand_template(output_argument or DEFAULT_DIRECTORY)
    template = os.path.join(
        escape_template(output_directory) if output_argument else "", "{source}"
    )
    for stage, suffix, is_enabled in (
        ("csv", ".csv", write_csv),
        ("video", ".overlay.mp4", write_video),
    ):
        if is_enabled:
            pipeline.set_option(f"{stage}.path", template + suffix)
    locations = [*pipeline.sources.values(), *inputs]
    if not locations:
        raise UsageError("No input is given. Specify files, directories or a glob pattern.")
    if not any(map(is_live, locations)):
        if publish:
            raise UsageError("--publish applies only to cameras. For files, use `streamface run`.")
        has_failures = _run_archive(
            ArchiveBatch(locations, output_directory, pipeline), worker_count, ray_address
        )
    elif ray_address and all(map(is_live, locations)):
        if output_argument:
            pipeline.set_option("jsonl.path", template + ".jsonl")
        has_failures = _run_cameras(pipeline, inputs, ray_address)
    else:
        raise UsageError(
            "INPUT must be only files, or only cameras with --ray. Otherwise use `streamface run`."
        )
    raise click.exceptions.Exit(1 if has_failures else 0)


def _run_archive(archive: ArchiveBatch, worker_count: int | None, ray_address: str | None) -> bool:
    from tqdm import tqdm

    # A damaged file counts as damaged in every run, though it is analysed only once.
    status_counts = Counter(
        "damaged" if result.damaged else "skipped"
        for result in archive.results.finished_results.values()
    )
    pending_count = len(archive.pending_sources)
    with (
        closing(archive.run(worker_count, ray_address)) as results,
        tqdm(
            results, total=pending_count, unit=" files", leave=False, disable=None
        ) as progress_bar,
    ):
        for index, (source, result) in enumerate(progress_bar, 1):
            status_counts[result.status] += 1
            prefix = f"[{index}/{pending_count}] {source.label}"
            for warning in result.warnings:
                log.warning("%s: %s", prefix, warning)
            if result.note:
                log.warning("%s: %s. %s", prefix, result.status, result.note)
            elif not sys.stderr.isatty():
                log.info("%s: %d frames", prefix, result.frames)
    totals = f"{status_counts['done']} done, {status_counts['skipped']} skipped as up to date"
    totals += f", {status_counts['failed']} failed"
    if status_counts["damaged"]:
        totals += f", {status_counts['damaged']} damaged"
    if archive.ignored_inputs:
        totals += f", {len(archive.ignored_inputs)} ignored"
    log.info("%s. See %s", totals, archive.results.summary_path)
    return status_counts["failed"] > 0


def _run_cameras(pipeline: Pipeline, inputs: tuple[str, ...], ray_address: str) -> bool:
    sources = resolve_pipeline_sources(pipeline, inputs)
    prepare_run(pipeline, sources, None)  # Validates the pipeline and its output paths.
    progress = ProgressReporter(sources)
    cluster_run = ClusterRun(pipeline, sources, ray_address, progress.update)
    with stop_on_signals(cluster_run), progress.show_progress(cluster_run.plan):
        outcome = cluster_run.execute()
    progress.log_summary(outcome)
    return bool(outcome.failed_sources)
