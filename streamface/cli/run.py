"""`streamface run`."""

import gc
import logging
import os
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from streamface.api.analysis import prepare_run, resolve_pipeline_sources
from streamface.cli.pipeline_options import add_pipeline_options, configure_pipeline
from streamface.cli.progress import ProgressReporter
from streamface.cli.signals import stop_on_signals
from streamface.errors import StreamfaceError
from streamface.graph.planning.pipeline import Pipeline, has_stdout_sink
from streamface.media.sources import Source

log = logging.getLogger(__name__)

_BROKEN_PIPE_STATUS = 141


@click.command("run")
@click.argument("sources", metavar="SOURCE...", nargs=-1)
@add_pipeline_options
def command(sources: tuple[str, ...], **options: Any) -> None:
    """Analyse cameras, streams, videos or images, and publish their events.

    A SOURCE is a camera (0, /dev/video0), a URL (rtsp://...), a video, an image or a directory.
    NAME=SOURCE names it, and {source} in an output path writes one file per source.
    """
    pipeline = configure_pipeline(**options)
    is_stdout_reserved = has_stdout_sink(pipeline.stages.values())
    with redirect_stdout(sys.stderr if is_stdout_reserved else sys.stdout):
        exit_status = run_with_progress(pipeline, resolve_pipeline_sources(pipeline, sources))
    raise click.exceptions.Exit(exit_status)


def run_with_progress(pipeline: Pipeline, sources: list[Source]) -> int:
    """Run until the sources end or a signal is received, and return the exit status."""
    progress = ProgressReporter(sources)
    run = prepare_run(pipeline, sources, progress.update)
    gc.freeze()  # Event allocation triggers frequent collections; exclude start-up objects.
    try:
        with stop_on_signals(run) as signals, progress.show_progress(run.plan):
            outcome = run.execute(progress.announce_serving if sys.stderr.isatty() else None)
    except StreamfaceError as error:
        if isinstance(error.__cause__ or error.__context__, BrokenPipeError):  # As in `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return _BROKEN_PIPE_STATUS
        if len(signals) < 2:
            raise
        log.error("%s", error)
        return 128 + signals[0]
    progress.log_summary(outcome)
    file_outcomes = [outcome.sources[source.name] for source in sources if not source.live]
    if signals and not all(
        file_outcome.complete or file_outcome.state == "failed" for file_outcome in file_outcomes
    ):
        return 128 + signals[0]
    return 1 if outcome.failed_sources else 0
