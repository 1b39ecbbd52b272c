import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamface.errors import UsageError
from streamface.graph.planning.ordering import StageNode, order_stages
from streamface.graph.stage import SourceStage, Stage


def make_node(
    name, needs="", provides="", worker=None, on_demand=False, side_branch=False, base=Stage
):
    attributes = {"needs": set(needs.split()), "provides": set(provides.split())}
    return StageNode(name, type(name, (base,), attributes), worker, True, on_demand, side_branch)


def order_after_source(*nodes):
    source_node = make_node("source", provides="image", base=SourceStage)
    first_node, *ordered_nodes = order_stages([*nodes, source_node])
    assert first_node is source_node
    return ordered_nodes


def format_order(*nodes):
    """Return the ordered names, with `*` after each stage on a side branch."""
    return " ".join(node.name + "*" * node.side_branch for node in order_after_source(*nodes))


@st.composite
def generate_acyclic_nodes(draw):
    """Generate shuffled nodes, each of which provides its own name."""
    nodes = []
    for index in range(draw(st.integers(1, 10))):
        needs = draw(
            st.sets(st.sampled_from(["image", *(node.name for node in nodes)]), max_size=3)
        )
        name, worker = f"n{index}", draw(st.sampled_from(["a", "b", None]))
        on_demand, side_branch = draw(st.booleans()), draw(st.booleans())
        nodes.append(make_node(name, " ".join(needs), name, worker, on_demand, side_branch))
    return draw(st.permutations(nodes))


def collect_dependencies(node, nodes):
    """Return `node` and the nodes that it transitively needs."""
    providers = [other for other in nodes if other.name in node.needs]
    return {node}.union(*(collect_dependencies(provider, nodes) for provider in providers))


@given(generate_acyclic_nodes())
def test_order_stages_runs_each_required_node_once_after_its_providers(nodes):
    expected = {
        dependency.name
        for node in nodes
        if not node.on_demand
        for dependency in collect_dependencies(node, nodes)
    }
    ordered_nodes = order_after_source(*nodes)
    names = [node.name for node in ordered_nodes]
    assert sorted(names) == sorted(expected)
    for index, node in enumerate(ordered_nodes):
        assert node.needs <= {"image", *names[:index]}


@given(generate_acyclic_nodes())
def test_order_stages_puts_events_between_main_branch_and_side_branches(nodes):
    expected_side_nodes = {
        node
        for node in nodes
        if any(dependency.side_branch for dependency in collect_dependencies(node, nodes))
    }
    events_node = make_node("events", provides="events")
    ordered_nodes = order_after_source(events_node, *nodes)
    later_nodes = ordered_nodes[ordered_nodes.index(events_node) + 1 :]
    assert set(later_nodes) == expected_side_nodes.intersection(ordered_nodes)
    assert later_nodes == [node for node in ordered_nodes if node.side_branch]


def test_order_stages_puts_analysis_before_events_and_sinks_after():
    nodes = make_node("sink", "events"), make_node("events", "", "events"), make_node("a", "image")
    assert format_order(*nodes) == "a events sink"


def test_order_stages_puts_modifier_before_readers():
    nodes = make_node("track", "x"), make_node("detect", "", "x"), make_node("filter", "x", "x")
    assert format_order(*nodes) == "detect filter track"


def test_order_stages_puts_modifier_after_reader_that_it_needs():
    modifier = make_node("smooth", "x pose", "x")
    nodes = modifier, make_node("pose", "x", "pose"), make_node("track", "", "x")
    assert format_order(*nodes) == "track pose smooth"


def test_order_stages_omits_unneeded_on_demand_nodes():
    nodes = make_node("a", "", "a", on_demand=True), make_node("b", "a", "b", on_demand=True)
    assert format_order(*nodes) == ""
    assert format_order(*nodes, make_node("c", "b")) == "a b c"


def test_order_stages_propagates_side_branch_to_dependents():
    side_node = make_node("a", "", "a", side_branch=True)
    nodes = make_node("c", "b"), make_node("b", "a", "b"), side_node, make_node("main")
    assert format_order(*nodes) == "main a* b* c*"


def test_order_stages_error_names_cycle_and_unmet_need():
    with pytest.raises(UsageError, match=r"cycle.*(a -> b -> a|b -> a -> b)"):
        format_order(make_node("a", "y", "x"), make_node("b", "x", "y"))
    with pytest.raises(UsageError, match=r"'a' needs 'imag'.*Did you mean 'image'"):
        format_order(make_node("a", "imag"))
