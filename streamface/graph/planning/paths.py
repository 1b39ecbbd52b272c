"""Options that are paths: their markers, and the `{source}` placeholder of output paths."""

import enum
import os
import re
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from streamface.errors import UsageError
from streamface.graph.stage import Context
from streamface.system.atomic_files import is_special_file

STANDARD_OUTPUT = ("-", "/dev/stdout")
SOURCE_PLACEHOLDER = "{source}"

_BRACE_TOKEN = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]")


class PathRole(enum.Enum):
    """Marks an option as a path, as in `model: Annotated[Path, INPUT_PATH]`."""

    INPUT = "input"
    OUTPUT = "output"


INPUT_PATH = PathRole.INPUT
OUTPUT_PATH = PathRole.OUTPUT


def expand_template(template: str | os.PathLike[str], source: str | None = None) -> Path:
    """Replace `~`, `{source}`, `{{` and `}}`. If `source` is None, `{source}` is an error too."""
    replacements = {"{{": "{", "}}": "}"}
    if source is not None:
        replacements[SOURCE_PLACEHOLDER] = source

    def replace_token(match: re.Match[str]) -> str:
        if match[0] not in replacements:
            hint = (
                "This path accepts no placeholders"
                if source is None
                else "The only one is {source}"
            )
            raise UsageError(
                f"The output path {template} has the unknown placeholder {match[0]}. "
                f"{hint}. For a literal brace, write {{{{ or }}}}."
            )
        return replacements[match[0]]

    return Path(os.path.expanduser(_BRACE_TOKEN.sub(replace_token, os.fspath(template))))


def escape_template(path: str | os.PathLike[str]) -> str:
    """Return the template that expands to exactly `path`."""
    return os.fspath(path).replace("{", "{{").replace("}", "}}")


def has_source_placeholder(template: str | os.PathLike[str]) -> bool:
    return SOURCE_PLACEHOLDER in _BRACE_TOKEN.findall(os.fspath(template))


def iterate_labelled_paths(path: Path, label: str) -> Iterator[Path]:
    """Yield `NAME.LABEL.EXT`, `NAME.LABEL-2.EXT` and so on."""
    yield path.with_name(f"{path.stem}.{label}{path.suffix}")
    for index in count(2):
        yield path.with_name(f"{path.stem}.{label}-{index}{path.suffix}")


def iterate_alternative_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, then names that are labelled with the local time."""
    yield path
    yield from iterate_labelled_paths(path, time.strftime("%Y%m%d-%H%M%S"))


def resolve_output_option(value: Any, context: Context) -> Any:
    """Resolve an `OUTPUT_PATH` option for a stage that opens the file itself.

    A live output gets an unused name. `{source}` remains only if the stage is shared.
    """
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(resolve_output_option(item, context) for item in value)
    if not value or os.fspath(value) in STANDARD_OUTPUT:
        return value
    sources = (context.source,) if context.source else context.sources
    live_sources = [source for source in sources if context.has_live_source([source])]
    template = next(
        candidate
        for candidate in iterate_alternative_paths(Path(value))
        if not any(_has_content(expand_template(candidate, source)) for source in live_sources)
    )
    return type(value)(expand_template(template, context.source or SOURCE_PLACEHOLDER))


def _has_content(path: Path) -> bool:
    return not is_special_file(path) and path.exists() and path.stat().st_size > 0
