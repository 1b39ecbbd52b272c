"""`streamface listen`."""

import os
import sys

import click
import msgspec

from streamface.cli.console import print_text
from streamface.events.schema import build_json_schema, encode_json
from streamface.events.subscriber import Gap, subscribe
from streamface.system.terminal import write_data


@click.command("listen")
@click.argument("endpoint", required=False)
@click.option("--type", "types", multiple=True, help="Print only this event type. Repeatable.")
@click.option("--source", help="Print only the events of this source.")
@click.option(
    "--key", metavar="FILE", help="The client's .key_secret file, for an encrypted ENDPOINT."
)
@click.option("--server-key", metavar="FILE", help="The run's public .key file.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of the events, and exit.")
def command(
    endpoint: str | None,
    types: tuple[str, ...],
    source: str | None,
    key: str | None,
    server_key: str | None,
    schema: bool,
) -> None:
    """Print events as JSON Lines.

    Subscribes to ENDPOINT or, by default, to all your current and future runs on this machine.
    """
    if schema:
        click.echo(msgspec.json.format(encode_json(build_json_schema())))
        return
    with subscribe(
        endpoint, types=types, source=source, on_gap=_report_gap, key=key, server_key=server_key
    ) as events:
        try:
            print_text(f"Listening to {endpoint or 'your runs on this machine'}.", err=True)
            for event in events:
                write_data(sys.stdout, encode_json(event) + b"\n")
        except KeyboardInterrupt:
            pass
        except BrokenPipeError:
            # The reader closed the pipe (`| head`). Without this, the flush at exit fails again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if events.malformed:
            print_text(f"Dropped {events.malformed} malformed messages.", err=True)


def _report_gap(gap: Gap) -> None:
    print_text(f"Missed {gap.missed} {gap.type} events of {gap.source}.", err=True)
