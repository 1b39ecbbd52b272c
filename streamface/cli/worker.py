"""`streamface worker`."""

import contextlib

import click

from streamface.graph.remote.server import WorkerServer
from streamface.system.keys import read_allowed_keys, read_key_pair


@click.command("worker")
@click.option("--bind", metavar="ENDPOINT", default="tcp://127.0.0.1:7400", show_default=True)
@click.option("--key", metavar="FILE", required=True, help="This machine's .key_secret file.")
@click.option(
    "--allow",
    metavar="FILE|DIRECTORY",
    required=True,
    multiple=True,
    help="The .key file of a run that may use this worker, or a directory of such files.",
)
def command(bind: str, key: str, allow: tuple[str, ...]) -> None:
    """Host stages for runs on other machines, over an encrypted connection.

    The run's pipeline assigns the stages, in a [workers.NAME] table with this worker's address.
    Any client with an allowed key can run any stage here, with this user's permissions.
    """
    server = WorkerServer(read_key_pair(key), read_allowed_keys(allow))
    with contextlib.suppress(KeyboardInterrupt):
        server.serve(bind)
