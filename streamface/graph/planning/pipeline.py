"""Loads and merges pipeline files, which list stages, their options and their workers."""

import copy
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from streamface.errors import UsageError
from streamface.graph.planning.options import convert_option
from streamface.graph.planning.paths import STANDARD_OUTPUT
from streamface.graph.planning.registry import format_suggestion, is_file_reference

MAIN_WORKER = "main"
"""The worker that is the supervisor's own process."""
MAX_FILE_BYTES = 1 << 20
_TOP_LEVEL_KEYS = ("extends", "stages", "workers", "sources")
_KEY_FILE_OPTIONS = ("key", "worker_key")

# Every run publishes, and --gallery, --out and --with work in any pipeline. The stages after
# `publish` run only on demand.
_IMPLIED_STAGES = {
    "events": {"worker": MAIN_WORKER},
    "publish": {},
    "normalize": {},
    "recognize": {},
    "people": {"worker": MAIN_WORKER},
    "visits": {"worker": MAIN_WORKER},
    "overlay": {},
}
OPTIONAL_FEATURES = {"people": ("people", "visits")}
"""The values of `--with` and `include`, and the stages that each one enables."""

Table = dict[str, Any]
PipelineName = str | os.PathLike[str]


class StagePlacement(msgspec.Struct, forbid_unknown_fields=True):
    """The keys of a stage's table that are not its options."""

    use: str
    worker: str | None = None
    enabled: bool | None = None
    side_branch: bool | None = None
    timeout_s: Annotated[float, msgspec.Meta(gt=0)] | None = None


class WorkerConfig(msgspec.Struct, forbid_unknown_fields=True):
    replicas: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    address: str | None = None
    """Where `streamface worker` listens, if the stages run on another machine."""
    key: str | None = None
    worker_key: str | None = None
    on_videos: str | None = None
    """The worker that runs this one's stages when every source is a recorded video."""

    @property
    def video_host(self) -> str | None:
        """`on_videos`, or None if another setting requires a separate worker."""
        return self.on_videos if self == WorkerConfig(on_videos=self.on_videos) else None


@dataclass
class Pipeline:
    """The tables of a pipeline file and of those that it extends. Planning validates them."""

    stages: dict[str, Table] = field(default_factory=dict)
    workers: dict[str, Table] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The location of each source that the file lists."""
    source_options: dict[str, dict[str, Table]] = field(default_factory=dict)
    """Keyed by source name, then by stage name."""
    files: list[Path] = field(default_factory=list)
    overwrite: bool = False
    """Whether a recording's output may replace a file that streamface did not write."""

    def set_option(self, key: str, value: Any) -> None:
        """Set STAGE.OPTION, SOURCE.STAGE.OPTION or workers.WORKER.OPTION."""
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        match key.rsplit(".", 2):
            case [stage, option] if stage and option:
                self._update_stage(stage, {option: value}, Path.cwd())
            case ["workers", worker, option]:
                self.workers.setdefault(worker, {})[option] = value
            case [source, stage, option]:
                self.source_options.setdefault(source, {}).setdefault(stage, {})[option] = value
            case _:
                raise UsageError(
                    f"'{key}' names no option: write STAGE.OPTION, as in pose.fov_deg."
                )

    def include_feature(self, feature: str) -> None:
        """Enable the stages of one of the `OPTIONAL_FEATURES`."""
        if feature not in OPTIONAL_FEATURES:
            raise UsageError(
                f"There is no optional feature '{feature}'."
                f"{format_suggestion(str(feature), OPTIONAL_FEATURES)} "
                f"`--with` and `include` accept: {', '.join(OPTIONAL_FEATURES)}."
            )
        for stage in OPTIONAL_FEATURES[feature]:
            self.stages.setdefault(stage, dict(_IMPLIED_STAGES[stage]))["enabled"] = True

    def with_single_worker(self) -> Pipeline:
        """Return a copy with every stage in the calling process."""
        pipeline = copy.deepcopy(self)
        pipeline.workers.clear()
        for table in pipeline.stages.values():
            table["worker"] = MAIN_WORKER
        return pipeline

    def with_capture_in_main(self) -> Pipeline:
        """Return a copy with the stages of `capture`'s worker in the calling process."""
        capture_worker = str(self.stages.get("capture", {}).get("worker", MAIN_WORKER))
        return self._merge_workers(capture_worker, MAIN_WORKER)

    def with_video_placement(self) -> Pipeline:
        """Return the pipeline with each worker's stages in its `video_host`."""
        pipeline = self
        for name in self.workers:
            if host := self.get_worker_config(name).video_host:
                pipeline = pipeline._merge_workers(name, host)
        return pipeline

    def _merge_workers(self, worker: str, target_worker: str) -> Pipeline:
        """Return a copy in which `target_worker` runs the stages of `worker`."""
        pipeline = copy.deepcopy(self)
        pipeline.workers.pop(worker, None)
        for table in pipeline.stages.values():
            if table.get("worker") == worker:
                table["worker"] = target_worker
        return pipeline

    def get_placement(self, stage: str) -> StagePlacement:
        table = self.stages[stage]
        values = {
            key.name: convert_option(table[key.name], key.type, f"{stage}.{key.name}")
            for key in msgspec.structs.fields(StagePlacement)
            if key.name in table
        }
        return StagePlacement(values.pop("use", stage), **values)

    def get_options(self, stage: str) -> Table:
        table = self.stages[stage]
        return {key: table[key] for key in table if key not in StagePlacement.__struct_fields__}

    def get_worker_config(self, name: str) -> WorkerConfig:
        return convert_option(self.workers.get(name, {}), WorkerConfig, f"[workers.{name}]")

    def _update_stage(self, name: str, changes: Table, directory: Path) -> None:
        table = self.stages.setdefault(name, {})
        use = changes.get("use")
        if isinstance(use, str) and is_file_reference(use):
            changes = changes | {"use": _resolve_path(directory, use)}
        if use is not None and changes["use"] != table.get("use", name):
            for option in self.get_options(name):  # These belong to the replaced class.
                del table[option]
        table.update(changes)

    def _apply_file(self, path: Path, descendants: tuple[Path, ...] = ()) -> None:
        """Apply a file. `descendants` are the files whose `extends` led to it."""
        if path.resolve() in descendants:
            raise UsageError(f"{path} extends itself. Remove its `extends`, or that of its base.")
        if descendants and path.resolve() in self.files:
            return  # Applying a common base again would revert earlier pipelines' values.
        self.files.append(path.resolve())
        document = _parse_pipeline_file(path)
        for key in document.keys() - _TOP_LEVEL_KEYS:
            raise UsageError(
                f"{path} has the unknown key '{key}'.{format_suggestion(key, _TOP_LEVEL_KEYS)} "
                "A pipeline has `extends` and the tables [stages.NAME], [workers.NAME] and "
                "[sources.NAME]."
            )
        directory = path.parent.absolute()
        if "extends" in document:
            base_name = convert_option(document["extends"], str, f"`extends` in {path}")
            base_path = _find_pipeline_file(base_name, directory, extended_by=path)
            self._apply_file(base_path, (*descendants, path.resolve()))
        for name, table in _get_section_tables(document, "stages", path).items():
            self._update_stage(name, table, directory)
        for name, table in _get_section_tables(document, "workers", path).items():
            key_paths = {
                key: _resolve_path(directory, str(table[key]))
                for key in _KEY_FILE_OPTIONS
                if key in table
            }
            self.workers.setdefault(name, {}).update(table | key_paths)
        for name, table in _get_section_tables(document, "sources", path).items():
            if "location" in table:
                # The value is omitted from the error, since a URL can contain a password.
                if not isinstance(location := table.pop("location"), str | int):
                    raise UsageError(
                        f"`location` of [sources.{name}] in {path} must be one string or camera "
                        "index. Use one table per source."
                    )
                self.sources[name] = str(location)
            for stage, options in table.items():
                if not isinstance(options, dict):
                    raise UsageError(
                        f"[sources.{name}] in {path} has the unknown key '{stage}'. "
                        "It takes `location`, and options such as `pose.fov_deg = 90`."
                    )
                self.source_options.setdefault(name, {}).setdefault(stage, {}).update(options)


def load_pipeline(
    names: PipelineName | Iterable[PipelineName] = "default",
    options: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
    include: str | Iterable[str] = (),
) -> Pipeline:
    """Apply built-in pipelines or files in order, then the features `include`, then `options`."""
    pipeline = Pipeline(overwrite=overwrite)
    for name in [names] if isinstance(names, str | os.PathLike) else list(names) or ["default"]:
        pipeline._apply_file(_find_pipeline_file(os.fspath(name), Path()))
    for feature in [include] if isinstance(include, str) else include:
        pipeline.include_feature(feature)
    for key in sorted(options or {}, key=lambda key: not key.endswith(".use")):
        pipeline.set_option(key, (options or {})[key])
    visits_table = pipeline.stages.get("visits", {})
    if visits_table.get("path") and "use" not in visits_table:
        if visits_table.get("enabled") is None:
            pipeline.include_feature("people")
        if convert_option(visits_table["enabled"], bool, "visits.enabled"):
            pipeline.set_option("people.visit_log", visits_table["path"])
    use_values = [table.get("use") for table in pipeline.stages.values()]
    for name, table in _IMPLIED_STAGES.items():
        if name not in use_values:
            pipeline.stages.setdefault(name, dict(table))
    return pipeline


def has_stdout_sink(tables: Iterable[Table]) -> bool:
    """Whether a stage's `path` is standard output, so that plugins' prints must be redirected."""
    return any(table.get("path") in STANDARD_OUTPUT for table in tables)


def list_builtin_pipelines() -> dict[str, Path]:
    package_directory = Path(__file__).parents[2]
    # The directory is inside the package in a wheel, and next to it in a checkout.
    directory = package_directory / "pipelines"
    if not directory.is_dir():
        directory = package_directory.parent / "pipelines"
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def _find_pipeline_file(name: str, directory: Path, extended_by: Path | None = None) -> Path:
    builtin_pipelines = list_builtin_pipelines()
    path = builtin_pipelines.get(name) or directory / os.path.expanduser(name)
    if not os.path.exists(path) or path.is_dir():
        origin = f", which {extended_by} extends" if extended_by else ""
        raise UsageError(
            f"There is no pipeline '{name}'{origin}. "
            f"Specify a TOML file, or one of: {', '.join(builtin_pipelines)}."
        )
    return path


def _parse_pipeline_file(path: Path) -> Table:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over 1 MB, the limit for a pipeline file.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be a pipeline file.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " Put Windows paths in single quotes." if re.search("hex|\\\\", str(error)) else ""
        raise UsageError(f"{path} is not valid TOML: {error}.{hint}") from None


def _get_section_tables(document: Table, section: str, path: Path) -> dict[str, Table]:
    tables = document.get(section, {})
    if not isinstance(tables, dict) or not all(
        isinstance(table, dict) for table in tables.values()
    ):
        raise UsageError(f"In {path}, write each of the {section} as a table: [{section}.NAME].")
    for name in tables:
        if not re.fullmatch(r"[\w-]+", name):
            raise UsageError(
                f"In {path}, the name '{name}' may contain only letters, digits, _ and -."
            )
    return tables


def _resolve_path(directory: Path, path: str) -> str:
    """Expand `~` in `path`, and interpret a relative one against `directory`."""
    return os.path.join(directory, os.path.expanduser(path))
