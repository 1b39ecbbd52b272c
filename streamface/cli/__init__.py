"""The `streamface` command. Each subcommand is the `command` attribute of its own module."""

import gc
import logging
import os
import signal
import sys
from importlib import import_module
from time import monotonic
from typing import NoReturn

import click

from streamface.cli.console import DEBUG_VARIABLE, start_logging
from streamface.cli.signals import REPEAT_INTERVAL_S
from streamface.cli.wildcards import expand_wildcards
from streamface.errors import StreamfaceError, UsageError
from streamface.jit.cache_directory import ensure_compile_cache
from streamface.system.resources import SINGLE_THREAD_ENVIRONMENT

log = logging.getLogger(__name__)

# The summaries are defined here so that `--help` imports no command module.
_COMMAND_SUMMARIES = {
    "demo": "Run a bundled clip through every stage.",
    "run": "Analyse cameras, streams, videos or images.",
    "listen": "Print the events of running pipelines as JSON Lines.",
    "enroll": "Add a person to a gallery.",
    "gallery": "List, edit or rebuild the people of a gallery.",
    "visits": "List the visit log, and name or erase its people.",
    "batch": "Analyse an archive on all cores, or on a Ray cluster.",
    "normalize": "Normalise the illumination of faces in images.",
    "stages": "Show the stages and their options.",
    "graph": "Validate a pipeline, and print its stages and workers.",
    "devices": "List the cameras of this machine.",
    "models": "List or download the optional models.",
    "worker": "Host stages for a run on another machine.",
    "keys": "Generate a key pair for connections between machines.",
    "render-person": "Render an enrolled person's model at other poses.",
    "train": "Train a model on your own data.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_SUMMARIES:
            return None
        ensure_compile_cache()
        if cmd_name != "train":
            os.environ.update(SINGLE_THREAD_ENVIRONMENT | dict(os.environ))
        return import_module(f"streamface.cli.{cmd_name.replace('-', '_')}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMAND_SUMMARIES.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamface")
def streamface() -> None:
    """Stable head-pose and identity events from webcams, RTSP streams and video files."""


def main(arguments: list[str] | None = None) -> NoReturn:
    """Exit with 0 on success, 1 on failure, 2 on a usage error, or 128 plus the signal number."""
    start_logging()
    _install_termination_handler()
    if arguments is None:
        arguments = sys.argv[1:]
        if sys.platform == "win32":
            arguments = expand_wildcards(arguments)
    try:
        exit_status = streamface.main(
            arguments, "streamface", standalone_mode=False, windows_expand_args=False
        )
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        exit_status = error.exit_code
    except click.ClickException as error:
        from streamface.media.urls import redact_arguments

        message = redact_arguments(error.format_message(), arguments)
        context = getattr(error, "ctx", None)
        hint = f" See `{context.command_path} --help`." if context else ""
        exit_status = _report_error(message.rstrip(".") + "." + hint, error.exit_code)
    except click.Abort as error:
        exit_status = 128 + getattr(error.__context__, "signal_number", signal.SIGINT)
    except StreamfaceError as error:
        exit_status = _report_error(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        exit_status = _report_error(
            f"{error.strerror}: {error.filename}" if error.filename else str(error), 1
        )
    except Exception:
        # The log handler redacts passwords in the traceback.
        log.exception("Internal error:")
        exit_status = 1
    gc.freeze()  # Skips the garbage collection at interpreter shutdown.
    sys.exit(exit_status if isinstance(exit_status, int) else 0)


class _TerminationRequest(KeyboardInterrupt):
    signal_number = signal.SIGTERM


def _install_termination_handler() -> None:
    """Raise `_TerminationRequest` on SIGTERM. Ignore duplicates, which would abort the cleanup."""
    ignore_until_s = 0.0

    def handle_signal(*_: object) -> None:
        nonlocal ignore_until_s
        if monotonic() >= ignore_until_s:
            ignore_until_s = monotonic() + REPEAT_INTERVAL_S
            raise _TerminationRequest

    signal.signal(signal.SIGTERM, handle_signal)


def _report_error(message: str, exit_status: int) -> int:
    log.error("Error: %s", " ".join(message.splitlines()), exc_info=DEBUG_VARIABLE in os.environ)
    return exit_status
