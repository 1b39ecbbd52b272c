"""Validates output paths before any work starts."""

import os
from collections.abc import Iterable
from pathlib import Path

from streamface.errors import StreamfaceError, UsageError
from streamface.exporters.files import is_replaceable
from streamface.graph.planning.paths import STANDARD_OUTPUT, expand_template
from streamface.graph.planning.plan import Plan
from streamface.graph.planning.plan_paths import list_input_paths, list_outputs
from streamface.media.sources import IMAGE_SUFFIXES
from streamface.system.atomic_files import is_special_file


def check_plan_outputs(plan: Plan, other_inputs: Iterable[Path] = ()) -> None:
    """Apply `check_output_paths` to every output of `plan`."""
    outputs = list_outputs(plan)
    if sum(output.template in STANDARD_OUTPUT for output in outputs) > 1:
        raise UsageError("Two outputs would share standard output. Specify a file for one of them.")
    file_outputs = [output for output in outputs if output.template not in STANDARD_OUTPUT]
    for output in file_outputs:
        _check_file_name(output.template)
    source_paths = [Path(source.path) for source in plan.sources if source.path]
    inputs = [*source_paths, *list_input_paths(plan), *other_inputs]
    check_output_paths([output.path for output in file_outputs], inputs, overwrite=True)
    if not plan.overwrite:
        # A live output never replaces a file: it is appended to it, or gets another name.
        check_replaceable(output.path for output in file_outputs if not output.live)


def resolve_output_argument(
    argument: str | os.PathLike[str], inputs: Iterable[str | Path], *, overwrite: bool
) -> Path:
    """Return the validated path of a command's single output, which takes no placeholder."""
    _check_file_name(os.fspath(argument))
    path = expand_template(argument)
    check_output_paths([path], inputs, overwrite=overwrite)
    return path


def check_output_paths(
    paths: Iterable[Path], inputs: Iterable[str | Path], *, overwrite: bool
) -> None:
    """Reject `paths` that are inputs, directories, duplicates or unwritable.

    Unless `overwrite` is set, also apply `check_replaceable`.
    """
    input_ids = {_get_file_id(Path(path)) for path in inputs if os.path.exists(path)}
    paths_by_resolved: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            raise UsageError(f"The output {path} is a directory. Specify a file name.")
        if is_special_file(path):
            continue
        if path.exists() and (
            _get_file_id(path) in input_ids
            or (path.suffix.lower() in IMAGE_SUFFIXES and _get_file_id(path.parent) in input_ids)
        ):
            raise UsageError(f"The output {path} is also an input. Choose another path.")
        resolved_path = path.resolve()
        if resolved_path in paths_by_resolved:
            raise UsageError(f"Two outputs would write {path}. Specify a path for each.")
        paths_by_resolved[resolved_path] = path
        ancestor = next(parent for parent in resolved_path.parents if parent.exists())
        is_read_only = path.exists() and not os.access(path, os.W_OK)
        if is_read_only or not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
            raise StreamfaceError(f"Cannot write {path}. Choose a writable path.")
    if not overwrite:
        check_replaceable(paths_by_resolved.values())


def check_replaceable(paths: Iterable[Path]) -> None:
    """Reject `paths` that contain anything but an unmodified result of streamface."""
    for path in paths:
        if not is_replaceable(path):
            raise UsageError(
                f"The output {path} exists, and is not an unmodified result that streamface wrote "
                "for a recording. Choose another path, or add --overwrite to replace it."
            )


def _check_file_name(template: str) -> None:
    if template.endswith(("/", os.sep)):
        raise UsageError(f"The output {template} is a directory. Specify a file name.")


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
