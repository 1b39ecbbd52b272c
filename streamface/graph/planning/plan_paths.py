"""The files that a plan's stages read and write, according to their options' markers."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streamface.graph.planning.options import get_declared_options
from streamface.graph.planning.paths import INPUT_PATH, OUTPUT_PATH, PathRole, expand_template
from streamface.graph.planning.plan import Plan, Step
from streamface.graph.planning.registry import is_file_reference, load_stage
from streamface.media.sources import Source


@dataclass(frozen=True)
class PlannedOutput:
    stage: str
    option: str
    template: str
    """The option's value, which may contain `{source}`."""
    path: Path
    live: bool
    """Whether any source that is written to `path` is live."""


def list_input_paths(plan: Plan) -> list[Path]:
    """Return the value of each `INPUT_PATH` option, and each plugin file. They need not exist."""
    paths = [
        Path(os.path.expanduser(value)) for *_, value in _iterate_path_options(plan, INPUT_PATH)
    ]
    paths += [
        Path(step.use.rpartition(":")[0]) for step in plan.steps if is_file_reference(step.use)
    ]
    return list(dict.fromkeys(paths))


def list_outputs(plan: Plan) -> list[PlannedOutput]:
    """Return an entry for each `OUTPUT_PATH` option and each distinct path that it expands to."""
    outputs: dict[tuple[str, str, Path], PlannedOutput] = {}
    for step, option, source, template in _iterate_path_options(plan, OUTPUT_PATH):
        path = expand_template(template, source.name)
        key = (step.name, option, path)
        if key not in outputs or source.live:
            outputs[key] = PlannedOutput(step.name, option, template, path, source.live)
    return list(outputs.values())


def _iterate_path_options(plan: Plan, role: PathRole) -> Iterator[tuple[Step, str, Source, str]]:
    for step in plan.steps:
        options = get_declared_options(load_stage(step.use))
        names = [name for name, option in options.items() if option.path_role is role]
        if not names:
            continue
        for source in plan.sources:
            values = step.resolve_options(source.name, source.location)
            for name in names:
                is_collection = isinstance(values[name], list | tuple | set | frozenset)
                for value in values[name] if is_collection else [values[name]]:
                    if value:
                        yield step, name, source, os.fspath(value)
