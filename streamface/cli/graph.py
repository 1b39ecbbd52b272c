"""`streamface graph`."""

import json
from typing import Any

import click

from streamface.cli.console import print_text
from streamface.cli.pipeline_options import add_pipeline_options, configure_pipeline
from streamface.graph.planning.pipeline import MAIN_WORKER, list_builtin_pipelines
from streamface.graph.planning.plan import Plan, Segment, plan_pipeline
from streamface.graph.planning.registry import load_stage
from streamface.media.sources import Source


@click.command("graph")
@click.argument("name", metavar="[PIPELINE]", required=False)
@click.option("--dot", is_flag=True, help="Print Graphviz DOT, for `dot -Tsvg`.")
@click.option("--list", "list_builtin", is_flag=True, help="List the built-in pipelines instead.")
@add_pipeline_options
def command(name: str | None, dot: bool, list_builtin: bool, **options: Any) -> None:
    """Validate a pipeline, and print its active stages, grouped by worker.

    It accepts the options of `run`, because they enable stages.
    """
    if list_builtin:
        for builtin_name, path in list_builtin_pipelines().items():
            print_text(f"{builtin_name:14} {path}")
        return
    if name:
        options["pipeline_names"] = (name, *options["pipeline_names"])
    pipeline = configure_pipeline(**options)
    source_names = [*{**pipeline.sources, **pipeline.source_options}] or ["source"]
    plan = plan_pipeline(pipeline, [Source(source, "", "camera") for source in source_names])
    if dot:
        print_text(_format_dot(plan))
        return
    print_text(_format_text(plan))
    active_stages = {step.name for step in plan.steps}
    if inactive_stages := [stage for stage in pipeline.stages if stage not in active_stages]:
        print_text(f"\nDisabled or unused: {', '.join(inactive_stages)}")


def _format_title(segment: Segment) -> str:
    annotations = ["main process"] * (segment.worker == MAIN_WORKER)
    annotations += ["side branch"] * segment.side_branch
    annotations += [f"{segment.worker_config.replicas} replicas"] * (
        segment.worker_config.replicas > 1
    )
    annotations += [f"at {segment.worker_config.address}"] * bool(segment.worker_config.address)
    if host := segment.worker_config.video_host:
        annotations.append(f"on video files, part of {host}")
    return f"worker {segment.worker}" + (f" ({', '.join(annotations)})" if annotations else "")


def _format_text(plan: Plan) -> str:
    name_width = max(len(step.name) for step in plan.steps)
    blocks = []
    for segment in plan.segments:
        lines = [f"+- {_format_title(segment)}"]
        for step in segment.steps:
            stage = load_stage(step.use)
            inputs = ", ".join(sorted({*stage.needs, *stage.uses} & plan.provided))
            outputs = f"-> {', '.join(sorted(stage.provides))}" if stage.provides else ""
            lines.append(f"|    {step.name:{name_width}}  {f'{inputs} {outputs}'.strip()}".rstrip())
        blocks.append("\n".join(lines))
    return "\nv\n".join(blocks)


def _format_dot(plan: Plan) -> str:
    lines = ["digraph pipeline {", "  rankdir=LR; node [shape=box];"]
    for index, segment in enumerate(plan.segments):
        stages = " ".join(f"{json.dumps(step.name)};" for step in segment.steps)
        label = json.dumps(_format_title(segment))
        lines.append(f"  subgraph cluster_{index} {{ label={label}; {stages} }}")
    providers: dict[str, str] = {}
    for step in plan.steps:
        stage = load_stage(step.use)
        inputs = {*stage.needs, *stage.uses}
        if "events" in stage.provides:  # The events stage reads every field except the image.
            inputs = providers.keys() - {"image"}
        for field in sorted(inputs & providers.keys()):
            edge = map(json.dumps, (providers[field], step.name, field))
            lines.append("  {} -> {} [label={}];".format(*edge))
        providers |= dict.fromkeys(stage.provides, step.name)
    return "\n".join([*lines, "}"])
