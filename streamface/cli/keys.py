"""`streamface keys`."""

from pathlib import Path

import click

from streamface.cli.console import print_text
from streamface.system.keys import create_keys


@click.command("keys")
@click.argument("names", metavar="NAME...", nargs=-1, required=True, type=Path)
def command(names: tuple[Path, ...]) -> None:
    """Generate a CURVE key pair for each NAME: NAME.key (public) and NAME.key_secret (private).

    Each machine that runs a worker, publishes beyond loopback or subscribes needs a pair.
    """
    for name in names:
        public_path, secret_path = create_keys(name)
        print_text(
            f"Wrote the public key {public_path} and the secret key {secret_path}.", err=True
        )
