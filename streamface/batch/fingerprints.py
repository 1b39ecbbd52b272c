"""Digests of the inputs that determine a recording's results, for cache invalidation."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from streamface.graph.planning.plan import Plan
from streamface.graph.planning.plan_paths import list_input_paths, list_outputs
from streamface.graph.planning.registry import load_stage
from streamface.media.sources import IMAGE_SUFFIXES, list_media

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint_recording(path: Path) -> str:
    """Hash the name, size and modification time of the file, or of the directory's images."""
    return _digest_metadata(list_media(path, IMAGE_SUFFIXES) if path.is_dir() else [path])


def fingerprint_settings(plan: Plan) -> str:
    """Hash the options, the input files that they name, the plugins' code, and this package.

    The package's files include the bundled models, and the checksums of the downloadable ones.
    """
    outputs = {(output.stage, output.option) for output in list_outputs(plan)}
    options = [
        (
            step.use,
            sorted(
                (key, None if (step.name, key) in outputs else value)
                for key, value in step.options.items()
            ),
            step.source_options,
        )
        for step in plan.steps
    ]
    package_digests = [_digest_content(file) for file in _list_files(_PACKAGE_DIRECTORY)]
    dependencies = [
        (_digest_metadata(_list_files(path)), path.is_file() and _digest_content(path))
        for path in [*list_input_paths(plan), *_list_plugin_paths(plan)]
    ]
    return compute_digest(
        ascii((version("streamface"), package_digests, options, dependencies)).encode()
    )


def fingerprint_metadata(path: Path) -> str:
    """Hash sizes and timestamps. Including ctime detects a change that was later reverted."""
    try:
        statuses = [file.stat() for file in _list_files(path)]
    except OSError:
        return ""
    return compute_digest(
        ascii(
            [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
        ).encode()
    )


def _list_plugin_paths(plan: Plan) -> list[Path]:
    """Return the packages and modules that define the plugin classes and their base classes."""
    package_names = {
        base.__module__.partition(".")[0]
        for step in plan.steps
        for base in load_stage(step.use).__mro__
    }
    paths: set[Path] = set()
    for name in package_names - {"streamface", *sys.stdlib_module_names}:
        module = sys.modules.get(name)
        if directories := getattr(module, "__path__", None):
            paths.update(map(Path, directories))
        elif file := getattr(module, "__file__", None):
            _add_module_with_imports(Path(file), paths)
    return sorted(paths)


def _add_module_with_imports(path: Path, paths: set[Path]) -> None:
    """Add `path` and the sibling modules that it imports, including function-level imports."""
    if path in paths or not path.exists() or path == _PACKAGE_DIRECTORY:
        return
    paths.add(path)
    if path.suffix == ".py":
        for name in _iterate_imported_names(path):
            for file_name in (name, f"{name}.py"):
                _add_module_with_imports(path.parent / file_name, paths)


def _iterate_imported_names(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:
        return  # Python reports the error if the module is imported.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _list_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, else the files under it, except hidden ones and bytecode."""
    paths = [path]
    for directory, subdirectories, file_names in os.walk(path):
        subdirectories[:] = [
            name for name in subdirectories if name[0] != "." and name != "__pycache__"
        ]
        paths += [Path(directory, name) for name in file_names if name[0] != "."]
    return sorted(filter(Path.is_file, paths))


def _digest_metadata(files: Iterable[Path]) -> str:
    metadata = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return compute_digest(ascii(metadata).encode())


def _digest_content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
