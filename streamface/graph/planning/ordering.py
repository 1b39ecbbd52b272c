"""Selects and topologically sorts a pipeline's stages by what they need and provide."""

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from streamface.errors import UsageError
from streamface.graph.planning.registry import format_suggestion
from streamface.graph.stage import SourceStage, Stage

EVENTS = "events"
"""The output of the stage that builds events. The main branch's analysis precedes that stage."""


@dataclass(eq=False)
class StageNode:
    """A stage in the dependency graph of a pipeline that is being planned."""

    name: str
    stage_class: type[Stage]
    worker: str | None
    enabled: bool
    on_demand: bool
    side_branch: bool

    def __post_init__(self) -> None:
        self.needs = set(self.stage_class.needs)
        self.reads = self.needs | set(self.stage_class.uses)
        self.provides = set(self.stage_class.provides)
        self.creates = self.provides - self.needs
        """An output that is also in `needs` is another stage's result, which this one modifies."""
        self.is_source = issubclass(self.stage_class, SourceStage)
        self.on_demand_outputs: set[str] = set()
        """The outputs that the node can provide although it is not `enabled`."""


type _Predecessors = dict[StageNode, set[StageNode]]


def order_stages(nodes: list[StageNode]) -> list[StageNode]:
    """Return the nodes that run: the main branch, then side branches. Ties keep input order."""
    pending_nodes = _select_running_nodes(nodes)
    _propagate_side_branches(pending_nodes)
    predecessors = _compute_predecessors(pending_nodes)
    ordered_nodes: list[StageNode] = []
    while pending_nodes:
        ready_nodes = [node for node in pending_nodes if predecessors[node].issubset(ordered_nodes)]
        worker = next((node.worker for node in reversed(ordered_nodes) if node.worker), None)
        # Preferring the current worker minimizes the number of processes and messages.
        next_node = min(
            ready_nodes, key=lambda node: (node.side_branch, node.worker not in (worker, None))
        )
        ordered_nodes.append(next_node)
        pending_nodes.remove(next_node)
    return ordered_nodes


def _select_running_nodes(nodes: list[StageNode]) -> list[StageNode]:
    running_nodes = [node for node in nodes if node.enabled and not node.on_demand]
    source_stages = [node.name for node in running_nodes if node.is_source]
    if len(source_stages) != 1:
        raise UsageError(
            f"The stages {' and '.join(source_stages)} both read the source: keep one."
            if source_stages
            else 'The pipeline has no stage that reads the source: add extends = "default" to it.'
        )
    for node in running_nodes:  # The loop also visits the on-demand providers that it appends.
        for required_input in sorted(node.needs):
            providers = [other for other in nodes if required_input in other.creates]
            available_providers = [
                other
                for other in providers
                if other.enabled or required_input in other.on_demand_outputs
            ]
            if not available_providers:
                raise UsageError(_format_unmet_need(node, required_input, providers, nodes))
            if not any(provider in running_nodes for provider in available_providers):
                running_nodes.append(available_providers[0])
    for node in running_nodes:
        if not node.enabled:
            node.provides = node.creates = node.on_demand_outputs
    return [node for node in nodes if node in running_nodes]


def _format_unmet_need(
    node: StageNode, required_input: str, providers: list[StageNode], nodes: list[StageNode]
) -> str:
    prefix = f"The stage '{node.name}' needs '{required_input}'"
    if providers:
        provider_name = providers[0].name
        return (
            f"{prefix}, but '{provider_name}' is off. Enable it "
            f"(see `streamface stages {provider_name}`), or set {node.name}.enabled=false."
        )
    outputs = sorted({output for other in nodes for output in other.creates})
    return (
        f"{prefix}, which no stage of the pipeline provides."
        f"{format_suggestion(required_input, outputs)} "
        f"They provide: {', '.join(outputs)}."
    )


def _propagate_side_branches(nodes: list[StageNode]) -> None:
    """Set `side_branch` on each node that transitively needs a side branch's output."""
    for _ in nodes:
        main_outputs = {output for node in nodes if not node.side_branch for output in node.creates}
        for node in nodes:
            node.side_branch = node.side_branch or not node.needs <= main_outputs
    for node in nodes:
        if node.side_branch and (node.is_source or EVENTS in node.creates):
            raise UsageError(
                f"The stage '{node.name}' cannot be on a side branch, or depend on one: "
                "remove `side_branch` from it and from the stages that it needs."
            )


def _compute_predecessors(nodes: list[StageNode]) -> _Predecessors:
    candidate_edges = [
        (predecessor, successor)
        for predecessor in nodes
        for successor in nodes
        if predecessor is not successor and predecessor.side_branch <= successor.side_branch
    ]
    predecessors: _Predecessors = {node: set() for node in nodes}
    for predecessor, successor in candidate_edges:
        if predecessor.is_source or predecessor.creates & successor.reads:
            predecessors[successor].add(predecessor)
    try:
        TopologicalSorter(predecessors).prepare()
    except CycleError as error:
        cycle = " -> ".join(node.name for node in error.args[1])
        raise UsageError(
            f"The stages form a cycle, each needing the one before: {cycle}. Remove a need."
        ) from None
    # Soft constraints, added unless they form a cycle: a stage that modifies a result precedes
    # its readers, and every stage precedes the one that builds events.
    for predecessor, successor in candidate_edges:
        is_preferred = predecessor.provides & successor.reads or EVENTS in successor.creates
        if is_preferred and not _has_ancestor(predecessor, successor, predecessors):
            predecessors[successor].add(predecessor)
    return predecessors


def _has_ancestor(node: StageNode, candidate: StageNode, predecessors: _Predecessors) -> bool:
    ancestors = list(predecessors[node])
    for ancestor in ancestors:
        ancestors += predecessors[ancestor].difference(ancestors)
    return candidate in ancestors
