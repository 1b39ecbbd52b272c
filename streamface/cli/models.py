"""`streamface models`."""

import logging

import click

from streamface.cli.console import print_text
from streamface.errors import StreamfaceError
from streamface.models.downloads import DOWNLOADS

log = logging.getLogger(__name__)


@click.group("models", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List the models, or download the optional ones.

    The directory in STREAMFACE_MODELS is searched before the Hugging Face hub.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_models)


@command.command("list")
def list_models() -> None:
    """Show which models are on this machine."""
    from streamface.models.files import WEIGHTS_DIRECTORY

    for path in sorted(WEIGHTS_DIRECTORY.iterdir()):
        print_text(f"{path.stem:<14}built in, {path.stat().st_size / 1e6:.2f} MB")
    for download in DOWNLOADS.values():
        try:
            download.read()
            state = f"ready at {download.find_path()}"
        except StreamfaceError as error:
            state = str(error)
        print_text(f"{download.name:<14}{download.purpose} ({download.licence}): {state}")


@command.command("fetch")
@click.argument("names", metavar="[NAME]...", nargs=-1, type=click.Choice(list(DOWNLOADS)))
def fetch_models(names: tuple[str, ...]) -> None:
    """Download and verify sface, yunet or, by default, both."""
    for name in names or DOWNLOADS:
        DOWNLOADS[name].fetch()
        log.info("%s is ready at %s", name, DOWNLOADS[name].find_path())
