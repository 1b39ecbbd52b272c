"""A validated pipeline, split into the segments that workers run. Workers receive it as msgpack."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import msgspec

from streamface.errors import StreamfaceError, UsageError
from streamface.graph.planning.options import get_declared_options, validate_options
from streamface.graph.planning.ordering import EVENTS, StageNode, order_stages
from streamface.graph.planning.paths import OUTPUT_PATH, resolve_output_option
from streamface.graph.planning.pipeline import MAIN_WORKER, Pipeline, Table, WorkerConfig
from streamface.graph.planning.registry import format_exception, format_suggestion, load_stage
from streamface.graph.stage import Context, SourceStage, Stage
from streamface.media.sources import Source

IMAGE, GRAY, OVERLAY = "image", "gray", "overlay"


class Step(msgspec.Struct):
    """A stage with its options."""

    name: str
    use: str
    options: Table
    source_options: dict[str, Table]
    timeout_s: float
    after_events: bool = False

    def resolve_options(self, source_name: str, location: str = "") -> dict[str, Any]:
        """Return the validated value of every option, defaults included, for one source."""
        stage_class = load_stage(self.use)
        raw_values = self.options | self.source_options.get(source_name, {})
        if issubclass(stage_class, SourceStage) and "source" in get_declared_options(stage_class):
            raw_values["source"] = location
        return validate_options(self.name, stage_class, raw_values)

    def create_stage(self, context: Context, location: str = "") -> Stage:
        stage_class = load_stage(self.use)
        values = self.resolve_options(context.source, location)
        if not stage_class.manages_outputs:
            for name, option in get_declared_options(stage_class).items():
                if option.path_role is OUTPUT_PATH:
                    values[name] = resolve_output_option(values[name], context)
        return stage_class(context, **values)


class Segment(msgspec.Struct):
    """Consecutive stages that share a process, or a thread of the supervisor."""

    worker: str
    steps: list[Step]
    side_branch: bool = False
    worker_config: WorkerConfig = msgspec.field(default_factory=WorkerConfig)
    inputs: frozenset[str] = frozenset()
    """The images and events that its stages read. A `gray_only` stage's `image` is `gray`."""
    downstream_inputs: frozenset[str] = frozenset()
    """The `inputs` of later segments that must pass through this one."""
    produces_images: bool = False


class Plan(msgspec.Struct):
    sources: list[Source]
    segments: list[Segment]
    provided: frozenset[str]
    overwrite: bool = False
    needed: frozenset[str] = frozenset()

    @property
    def steps(self) -> list[Step]:
        return [step for segment in self.segments for step in segment.steps]

    @property
    def tail_index(self) -> int:
        """The index of the main branch's last segment, which always runs in the supervisor."""
        return sum(not segment.side_branch for segment in self.segments) - 1

    def get_replica_count(self, segment_index: int) -> int:
        return min(self.segments[segment_index].worker_config.replicas, len(self.sources))

    def get_replica_sources(self, segment_index: int, replica_index: int) -> list[Source]:
        """Return the sources of one replica. They are assigned round-robin."""
        return self.sources[replica_index :: self.get_replica_count(segment_index)]


class _NodeGroup(NamedTuple):
    """The nodes that become one `Segment`."""

    worker: str
    side_branch: bool
    nodes: list[StageNode]


def plan_pipeline(pipeline: Pipeline, sources: Iterable[Source]) -> Plan:
    """Validate `pipeline` for `sources`. Every configuration error is raised here as UsageError."""
    sources = list(sources)
    _check_source_and_worker_names(pipeline, [source.name for source in sources])
    if all(source.kind == "video" for source in sources):
        pipeline = pipeline.with_video_placement()
    steps = dict(_build_node_and_step(pipeline, name, sources) for name in pipeline.stages)
    nodes = list(steps)
    ordered_nodes = order_stages(nodes)
    _assign_workers(ordered_nodes, nodes)
    for previous_node, node in pairwise(ordered_nodes):
        steps[node].after_events = (
            steps[previous_node].after_events or EVENTS in previous_node.creates
        )
    _check_declared_events(ordered_nodes, steps)
    has_live_source = any(source.live for source in sources)
    groups = _group_nodes(ordered_nodes, has_live_source)
    provided_outputs = frozenset[str]().union(*(node.provides for node in ordered_nodes))
    needed_inputs = frozenset[str]().union(*(node.reads for node in ordered_nodes))
    segments = _build_segments(pipeline, groups, steps)
    if not has_live_source and any(node.stage_class.sequential_files for node in ordered_nodes):
        for segment in segments:  # Replicas would interleave the files nondeterministically.
            segment.worker_config = msgspec.structs.replace(segment.worker_config, replicas=1)
    return Plan(sources, segments, provided_outputs, pipeline.overwrite, needed_inputs)


def _check_source_and_worker_names(pipeline: Pipeline, source_names: list[str]) -> None:
    for source_name, tables in pipeline.source_options.items():
        if source_name not in source_names and source_name not in pipeline.sources:
            raise UsageError(
                f"Options are set for '{source_name}', but no source has that name."
                f"{format_suggestion(source_name, source_names)} "
                f"Name one with {source_name}=SOURCE."
            )
        for stage_name in tables.keys() - pipeline.stages.keys():
            raise UsageError(
                f"The source '{source_name}' sets options of '{stage_name}', which is not in the "
                f"pipeline.{format_suggestion(stage_name, pipeline.stages)} "
                f"Add [stages.{stage_name}]."
            )
    workers = {str(table.get("worker", MAIN_WORKER)) for table in pipeline.stages.values()}
    for worker in pipeline.workers.keys() - workers:
        if pipeline.get_worker_config(worker).video_host:
            continue  # The table is inherited from a base pipeline whose stages were reassigned.
        raise UsageError(
            f"No stage is placed in the worker '{worker}'. "
            f"The workers are: {', '.join(sorted(workers))}."
        )


def _build_node_and_step(
    pipeline: Pipeline, name: str, sources: list[Source]
) -> tuple[StageNode, Step]:
    placement = pipeline.get_placement(name)
    stage_class = load_stage(placement.use)
    source_options = {
        source_name: tables[name]
        for source_name, tables in pipeline.source_options.items()
        if name in tables
    }
    if source_options and stage_class.shared:
        raise UsageError(
            f"The stage '{name}' serves all sources, so its options cannot differ by source. "
            "For a file per source, put {source} in its path."
        )
    side_branch = (
        stage_class.side_branch if placement.side_branch is None else placement.side_branch
    )
    timeout_s = placement.timeout_s or stage_class.timeout_s
    step = Step(name, placement.use, pipeline.get_options(name), source_options, timeout_s)
    # Sources without their own options validate identically, so only one of them is checked.
    distinct_sources = {
        source.name if source.name in source_options else "": source for source in sources
    }
    context = Context(
        sources=tuple(source.name for source in sources), overwrite=pipeline.overwrite
    )
    is_enabled = False
    if placement.enabled is not False:
        for source in distinct_sources.values():  # No early exit: each call validates options.
            is_enabled |= bool(_is_enabled(step, source, context))
    on_demand = stage_class.on_demand and not placement.enabled
    node = StageNode(name, stage_class, placement.worker, is_enabled, on_demand, side_branch)
    if not is_enabled and placement.enabled is not False:
        node.on_demand_outputs = set(stage_class.provides_on_demand)
    return node, step


def _is_enabled(step: Step, source: Source, context: Context) -> bool:
    context = replace(context, source=source.name, live=source.live)
    try:
        return step.create_stage(context, source.location).enabled()
    except StreamfaceError:
        raise
    except Exception as error:
        raise UsageError(
            f"The stage '{step.name}' cannot be set up: {format_exception(error)}. "
            "Initialize its state in `open`, not in `__init__` or `enabled`."
        ) from error


def _check_declared_events(nodes: list[StageNode], steps: dict[StageNode, Step]) -> None:
    """Reject a stage whose `emits` lists an event that could not be published."""
    reserved_types = {
        event_type
        for node in nodes
        if EVENTS in node.creates
        for event_type in node.stage_class.emits
    }
    for node in nodes:
        event_types = set(node.stage_class.emits)
        if not event_types or EVENTS in node.creates:
            continue
        if conflicts := event_types & reserved_types:
            raise UsageError(
                f"The stage '{node.name}' lists '{min(conflicts)}' in `emits`, which is a "
                "built-in event type. Choose another name."
            )
        if steps[node].after_events:
            raise UsageError(
                f"The stage '{node.name}' emits '{min(event_types)}', but runs after the events "
                "are built. It must not be on a side branch, depend on one, or read `events`."
            )


def _assign_workers(ordered_nodes: list[StageNode], all_nodes: list[StageNode]) -> None:
    """Assign each unassigned node the worker of its predecessor on the same kind of branch."""
    side_workers = (
        node.worker for node in all_nodes if node.stage_class.side_branch and node.worker
    )
    previous_worker = {False: MAIN_WORKER, True: next(side_workers, MAIN_WORKER)}
    for node in ordered_nodes:
        node.worker = node.worker or previous_worker[node.side_branch]
        previous_worker[node.side_branch] = node.worker


def _group_nodes(ordered_nodes: list[StageNode], has_live_source: bool) -> list[_NodeGroup]:
    groups = [
        _NodeGroup(worker, side_branch, list(nodes))
        for (worker, side_branch), nodes in groupby(
            ordered_nodes, lambda node: (node.worker or MAIN_WORKER, node.side_branch)
        )
    ]
    main_groups = [group for group in groups if not group.side_branch]
    side_groups = [group for group in groups if group.side_branch]
    if main_groups[-1].worker != MAIN_WORKER:  # The supervisor must receive every frame's events.
        main_groups.append(_NodeGroup(MAIN_WORKER, False, []))
    # Only live frames are dropped, so without them a side branch needs no thread of its own.
    if not has_live_source and side_groups and side_groups[0].worker == MAIN_WORKER:
        main_groups[-1].nodes.extend(side_groups.pop(0).nodes)
    return main_groups + side_groups


def _build_segments(
    pipeline: Pipeline, groups: list[_NodeGroup], steps: dict[StageNode, Step]
) -> list[Segment]:
    segments: list[Segment] = []
    downstream_inputs: frozenset[str] = frozenset()
    for worker, side_branch, nodes in reversed(groups):
        inputs = frozenset(
            GRAY if input_name == IMAGE and node.stage_class.gray_only else input_name
            for node in nodes
            for input_name in node.reads & {IMAGE, OVERLAY, EVENTS}
        )
        worker_config = pipeline.get_worker_config(worker)
        _check_worker_config(worker, worker_config, nodes)
        segments.append(
            Segment(
                worker,
                [steps[node] for node in nodes],
                side_branch,
                worker_config,
                inputs,
                downstream_inputs,
                any(node.is_source or node.provides & {IMAGE, OVERLAY} for node in nodes),
            )
        )
        downstream_inputs = (downstream_inputs | inputs).difference(
            *(node.creates for node in nodes)
        )
    return segments[::-1]


def _check_worker_config(name: str, config: WorkerConfig, nodes: list[StageNode]) -> None:
    if name == MAIN_WORKER and config != WorkerConfig():
        raise UsageError("The worker 'main' is the run's own process: remove [workers.main].")
    if config.address and not (config.key and config.worker_key):
        raise UsageError(
            f"[workers.{name}] has an address, so it needs `key` (this machine's .key_secret "
            "file) and `worker_key` (the worker's .key file). `streamface keys` creates them."
        )
    for node in nodes:
        if config.replicas > 1 and node.stage_class.shared:
            raise UsageError(
                f"The stage '{node.name}' serves all sources, so its worker '{name}' "
                "cannot have replicas. Assign it to another worker."
            )
        if config.address and node.is_source:
            raise UsageError(
                f"The stage '{node.name}' cannot run on another machine. "
                "Start `streamface run` on the machine that has the source."
            )
