"""The options that select and configure a pipeline, shared by several commands."""

from collections.abc import Callable
from typing import Any

import click

from streamface.cli.output_options import overwrite_option
from streamface.errors import UsageError
from streamface.graph.planning.pipeline import OPTIONAL_FEATURES, Pipeline, load_pipeline

_SHORTCUTS = {
    "events": ("jsonl.path", "FILE|-", "Write the events as JSON Lines."),
    "out": ("video.path", "VIDEO", "Write a video with the overlay."),
    "csv": ("csv.path", "FILE", "Write a CSV file with OpenFace's columns."),
    "gallery": ("recognize.gallery", "FILE", "Identify the people enrolled in this gallery."),
    "visits": ("visits.path", "FILE", "Log who came and when, in SQLite. Implies --with people."),
    "publish": ("publish.endpoint", "ENDPOINT", "Publish the events on this ZeroMQ endpoint."),
    "start": ("capture.start_s", "SECONDS", "Start a video at this time."),
    "end": ("capture.end_s", "SECONDS", "Stop at this time."),
}

pipeline_option = click.option(
    "--pipeline",
    "pipeline_names",
    metavar="NAME|FILE",
    multiple=True,
    help="A built-in pipeline or a TOML file. Repeat the option to merge several, in order.",
)

feature_option = click.option(
    "--with",
    "features",
    metavar="FEATURE",
    multiple=True,
    help=f"Enable an optional feature: {', '.join(OPTIONAL_FEATURES)}. Repeatable.",
)


def add_pipeline_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options whose values `configure_pipeline` takes."""
    options = [
        *(
            click.option(f"--{name}", metavar=metavar, help=help_text)
            for name, (_, metavar, help_text) in _SHORTCUTS.items()
        ),
        click.option("--show", is_flag=True, help="Serve the live page."),
        feature_option,
        pipeline_option,
        overwrite_option,
        click.option(
            "--set",
            "settings",
            metavar="STAGE.OPTION=VALUE",
            multiple=True,
            help="Set a stage option. SOURCE.STAGE.OPTION=VALUE sets it for one source.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def configure_pipeline(
    pipeline_names: str | tuple[str, ...] | None,
    settings: tuple[str, ...],
    show: bool,
    overwrite: bool = False,
    features: tuple[str, ...] = (),
    **shortcuts: str | None,
) -> Pipeline:
    options: dict[str, Any] = {"show.serve": True} if show else {}
    for name, value in shortcuts.items():
        if value == "":
            raise UsageError(f"--{name} is empty. Specify a value, or omit the option.")
        if value is not None:
            options[_SHORTCUTS[name][0]] = value
    for setting in settings:
        key, separator, value = setting.partition("=")
        if not separator:
            raise UsageError(f"--set {setting} has no value. Write --set STAGE.OPTION=VALUE.")
        options[key.strip()] = value
    pipeline = load_pipeline(
        pipeline_names or "default", options, overwrite=overwrite, include=features
    )
    # The live page enrols into the gallery that recognition reads.
    gallery = pipeline.stages.get("recognize", {}).get("gallery")
    if gallery and "show" in pipeline.stages:
        pipeline.stages["show"].setdefault("gallery", gallery)
    return pipeline
