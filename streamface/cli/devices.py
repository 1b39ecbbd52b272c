"""`streamface devices`."""

import logging

import click

from streamface.cli.console import print_text

log = logging.getLogger(__name__)


@click.command("devices")
def command() -> None:
    """List this machine's cameras. The first column is the SOURCE argument for `run`."""
    from streamface.media.cameras import list_cameras

    cameras = list_cameras()
    for camera in cameras:
        print_text(f"{camera.source}\t{camera.description}\t{camera.device}")
    if not cameras:
        log.info("No camera was found. Check the connection and the device permissions.")
