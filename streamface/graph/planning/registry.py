"""Finds a stage class by its name, as `module:Class`, or as `file.py:Class`."""

import difflib
import hashlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

from streamface.errors import UsageError
from streamface.graph.stage import Stage

ENTRY_POINT_GROUP = "streamface.stages"
BUILTIN_STAGES = {
    "aam": "streamface.stages.aam:AamStage",
    "capture": "streamface.stages.capture:CaptureStage",
    "coarse_pose": "streamface.stages.coarse_pose:CoarsePoseStage",
    "csv": "streamface.stages.sinks.csv:CsvStage",
    "detect": "streamface.stages.detect:DetectStage",
    "events": "streamface.stages.events:EventsStage",
    "jsonl": "streamface.stages.sinks.jsonl:JsonlStage",
    "metrics": "streamface.stages.sinks.metrics:MetricsStage",
    "mqtt": "streamface.stages.sinks.mqtt:MqttStage",
    "normalize": "streamface.stages.normalize:NormalizeStage",
    "opentrack": "streamface.stages.sinks.opentrack:OpentrackStage",
    "overlay": "streamface.stages.overlay:OverlayStage",
    "people": "streamface.stages.people:PeopleStage",
    "pose": "streamface.stages.pose:PoseStage",
    "publish": "streamface.stages.sinks.publish:PublishStage",
    "recognize": "streamface.stages.recognize:RecognizeStage",
    "report": "streamface.stages.sinks.report:ReportStage",
    "show": "streamface.stages.sinks.show:ShowStage",
    "track": "streamface.stages.track:TrackStage",
    "video": "streamface.stages.sinks.video:VideoStage",
    "visits": "streamface.stages.visits:VisitsStage",
    "yunet": "streamface.stages.yunet:YunetStage",
}


def find_installed_stages() -> dict[str, str]:
    """Map every stage name to its `module:Class`. A plugin cannot override a built-in name."""
    from importlib.metadata import entry_points  # Slow to import; most runs need no plugin.

    plugins = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    return BUILTIN_STAGES | dict(sorted(plugins.items())) | BUILTIN_STAGES


@cache
def load_stage(stage_spec: str) -> type[Stage]:
    reference = (
        stage_spec
        if ":" in stage_spec
        else BUILTIN_STAGES.get(stage_spec) or find_installed_stages().get(stage_spec)
    )
    if reference is None:
        raise UsageError(
            f"There is no stage '{stage_spec}'."
            f"{format_suggestion(stage_spec, find_installed_stages())} "
            "`streamface stages` lists them, and a plugin is named with "
            'use = "file.py:Class" or "module:Class".'
        )
    module_reference, _, class_name = reference.rpartition(":")
    try:
        module = (
            _import_file(Path(module_reference))
            if is_file_reference(reference)
            else importlib.import_module(module_reference)
        )
    except Exception as error:
        raise UsageError(f"Cannot load the stage {reference}: {format_exception(error)}") from error
    stage_class = getattr(module, class_name, None)
    if not (isinstance(stage_class, type) and issubclass(stage_class, Stage)):
        raise UsageError(
            f"{module_reference} has no subclass of streamface.Stage named '{class_name}'."
        )
    for attribute in ("needs", "uses", "provides", "provides_on_demand", "emits"):
        if isinstance(getattr(stage_class, attribute), str):
            raise UsageError(f"{reference}: `{attribute}` must be a set of strings, not a string.")
    return stage_class


def is_file_reference(stage_spec: str) -> bool:
    return stage_spec.rpartition(":")[0].lower().endswith(".py")


def format_suggestion(invalid_name: str, valid_names: Iterable[str]) -> str:
    matches = difflib.get_close_matches(invalid_name, list(valid_names), n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""


def format_exception(error: BaseException) -> str:
    """Format `error` in one line, with the file and line of the stage's code that raised it."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    graph_directory = Path(__file__).parents[1]
    stack = [
        entry
        for entry in traceback.extract_tb(error.__traceback__)
        if not Path(entry.filename).is_relative_to(graph_directory)
        and "importlib" not in entry.filename
    ]
    message = f"{type(error).__name__}: {error}"
    if not stack:
        return message
    innermost_entry = next(
        entry for entry in reversed(stack) if entry.filename == stack[0].filename
    )
    return f"{message} ({Path(innermost_entry.filename).name}, line {innermost_entry.lineno})"


def _import_file(path: Path) -> ModuleType:
    name = f"streamface_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Like a script, it may import sibling modules.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
