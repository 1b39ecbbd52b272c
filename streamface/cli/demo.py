"""`streamface demo`."""

import logging
import tempfile
from pathlib import Path

import click

from streamface import demo
from streamface.api.analysis import resolve_pipeline_sources
from streamface.cli.console import print_text
from streamface.cli.output_options import overwrite_option
from streamface.cli.pipeline_options import configure_pipeline
from streamface.cli.run import run_with_progress
from streamface.errors import StreamfaceError
from streamface.exporters.path_checks import resolve_output_argument
from streamface.graph.planning.paths import escape_template

log = logging.getLogger(__name__)


@click.command("demo")
@click.option(
    "--out",
    "output_path",
    metavar="VIDEO",
    default="streamface-demo.mp4",
    show_default=True,
    help="Path of the overlay video.",
)
@overwrite_option
def command(output_path: str, overwrite: bool) -> None:
    """Run a bundled clip through all seven stages. It needs no download and no camera.

    One of the clip's two rendered heads is enrolled first, in a temporary gallery.
    """
    from streamface.demo.summary import describe_tracks
    from streamface.enrolment.people import Enrolment

    resolve_output_argument(
        output_path, [demo.CLIP_PATH, demo.ENROLMENT_CLIP_PATH], overwrite=overwrite
    )
    with tempfile.TemporaryDirectory(prefix="streamface-demo-") as directory:
        gallery_path, events_path = Path(directory, "people.db"), Path(directory, "events.jsonl")
        pipeline = configure_pipeline(
            None,
            (),
            False,
            overwrite,
            gallery=str(gallery_path),
            events=escape_template(events_path),
            out=output_path,
        )
        log.info(
            "Enrolling the left head as %s. The first run is slower because of JIT compilation.",
            demo.PERSON_NAME,
        )
        with Enrolment(gallery_path, matcher="jets") as enrolment:
            enrolment_result = enrolment.add_files(demo.PERSON_NAME, [demo.ENROLMENT_CLIP_PATH])
        for path, reason in enrolment_result.skipped:
            raise StreamfaceError(f"Cannot enrol from {path}: {reason}. Reinstall streamface.")
        if exit_status := run_with_progress(
            pipeline, resolve_pipeline_sources(pipeline, [f"demo={demo.CLIP_PATH}"])
        ):
            raise click.exceptions.Exit(exit_status)
        for line in describe_tracks(events_path):
            print_text(line)
    log.info("Wrote %s. Now try your camera: streamface run 0 --show", output_path)
    log.info("Heads: ICT-FaceKit (USC ICT, MIT) and Lee Perry-Smith's scan (CC BY 3.0).")
