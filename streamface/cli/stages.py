"""`streamface stages`."""

import inspect
import json
import logging

import click
import msgspec
import msgspec.inspect as types

from streamface.cli.console import print_text
from streamface.errors import UsageError
from streamface.graph.planning.options import StageOption, get_declared_options
from streamface.graph.planning.registry import find_installed_stages, load_stage

log = logging.getLogger(__name__)

_TYPE_NAMES = {
    types.BoolType: "true or false",
    types.IntType: "integer",
    types.FloatType: "number",
    types.StrType: "text",
    types.CustomType: "path",
    types.DictType: "table",
    types.AnyType: "anything",
}
_BOUND_OPERATORS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


@click.command("stages")
@click.argument("names", metavar="[STAGE]...", nargs=-1)
def command(names: tuple[str, ...]) -> None:
    """Show each built-in or installed stage, with its inputs, outputs and options.

    A STAGE is a name, module:Class or file.py:Class. Set an option with --set STAGE.OPTION=VALUE.
    """
    for name in names or find_installed_stages():
        try:
            print_text(_format_stage(name))
        except UsageError as error:
            if names:
                raise
            log.warning("%s", error)  # One broken plugin should not hide the rest.


def _format_stage(name: str) -> str:
    stage = load_stage(name)
    formatter = click.HelpFormatter(max_width=100)
    summary = inspect.cleandoc(stage.__doc__ or "").partition("\n\n")[0]
    formatter.write(f"{name}\n")
    with formatter.indentation():
        if summary:
            formatter.write_text(summary)
        properties = [
            f"{attribute_name} {', '.join(sorted(fields))}"
            for attribute_name in ("needs", "uses", "provides", "emits")
            if (fields := getattr(stage, attribute_name))
        ]
        properties += ["a side branch"] * stage.side_branch + ["runs on demand"] * stage.on_demand
        if properties:
            sentence = "; ".join(properties)
            formatter.write_text(f"{sentence[0].upper()}{sentence[1:]}.")
        if options := get_declared_options(stage):
            with formatter.indentation():
                formatter.write_dl([_format_option_row(*item) for item in options.items()])
    return formatter.getvalue()


def _format_option_row(name: str, option: StageOption) -> tuple[str, str]:
    type_info = types.type_info(option.annotation)
    description = ""
    if isinstance(type_info, types.Metadata):
        description = (type_info.extra_json_schema or {}).get("description", "")
    if option.default is msgspec.NODEFAULT:
        name += " (required)"
    elif option.default is not None:
        name += f" = {json.dumps(option.default, default=str)}"
    type_name = f"{option.path_role.value} path" if option.path_role else _format_type(type_info)
    return name, f"{description.rstrip('.')} [{type_name}]".lstrip()


def _format_type(type_info: types.Type) -> str:
    if isinstance(type_info, types.Metadata):
        return _format_type(type_info.type)
    if isinstance(type_info, types.UnionType):
        return " or ".join(
            _format_type(member)
            for member in type_info.types
            if not isinstance(member, types.NoneType)
        )
    if isinstance(type_info, types.LiteralType):
        return " | ".join(map(str, type_info.values))
    if isinstance(type_info, types.CollectionType):
        return f"list of {_format_type(type_info.item_type)}"
    if isinstance(type_info, types.TupleType):
        return f"list of {len(type_info.item_types)}"
    limits = [
        (operator, getattr(type_info, bound, None)) for bound, operator in _BOUND_OPERATORS.items()
    ]
    name = _TYPE_NAMES.get(type(type_info), type(type_info).__name__.removesuffix("Type").lower())
    return ", ".join(
        [name, *(f"{operator} {limit:g}" for operator, limit in limits if limit is not None)]
    )
