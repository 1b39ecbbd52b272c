"""A stage's annotated attributes, read as validated options."""

import annotationlib
import copy
import os
import re
import sys
import tomllib
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from streamface.errors import UsageError
from streamface.graph.planning.paths import PathRole
from streamface.graph.planning.registry import format_suggestion
from streamface.graph.stage import Stage

_UNRESOLVED_MARKER = re.compile(r"ForwardRef\(.*\b((?:IN|OUT)PUT_PATH)\b")


@dataclass(frozen=True)
class StageOption:
    annotation: Any
    """`Any` if `undefined_name` is set."""
    default: Any
    """`msgspec.NODEFAULT` if the option is required."""
    path_role: PathRole | None
    undefined_name: str | None = None
    """A name in the annotation that exists only for type checkers. The option cannot be set."""


def get_declared_options(stage_class: type[Stage]) -> dict[str, StageOption]:
    """Return the public annotated attributes, inherited ones included, except each `ClassVar`."""
    options = {}
    for owner in reversed(stage_class.__mro__):
        # FORWARDREF tolerates names that are imported under `TYPE_CHECKING`.
        annotations = annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
        for name, annotation in annotations.items():
            if name.startswith("_") or hasattr(Stage, name):
                continue
            if isinstance(annotation, str):  # Quoted, or `from __future__ import annotations`.
                reference = annotationlib.ForwardRef(annotation, module=owner.__module__)
                annotation = reference.evaluate(format=annotationlib.Format.FORWARDREF)
            if ClassVar not in (annotation, typing.get_origin(annotation)):
                default = getattr(stage_class, name, msgspec.NODEFAULT)
                options[name] = _build_option(owner, name, annotation, default)
    return options


def _build_option(owner: type, name: str, annotation: Any, default: Any) -> StageOption:
    if not _has_forward_reference(annotation):
        return StageOption(annotation, default, _find_path_role(annotation))
    # `get_type_hints(owner)` would fail on an undefined name in any other attribute's annotation.
    single_attribute_class = type(owner.__name__, (), {"__annotations__": {name: annotation}})
    module = sys.modules.get(owner.__module__)
    undefined_name = None
    try:
        annotation = typing.get_type_hints(
            single_attribute_class, vars(module) if module else {}, include_extras=True
        )[name]
    except NameError as error:
        undefined_name = error.name
    path_role = _find_path_role(annotation)
    # Ignoring an unresolved marker would exempt the path from the overwrite checks.
    if not path_role and (marker := _UNRESOLVED_MARKER.search(repr(annotation))):
        raise _build_undefined_name_error(f"{owner.__name__}.{name}", undefined_name or marker[1])
    return StageOption(Any if undefined_name else annotation, default, path_role, undefined_name)


def _has_forward_reference(annotation: Any) -> bool:
    if isinstance(annotation, str | annotationlib.ForwardRef):
        return True
    return any(map(_has_forward_reference, typing.get_args(annotation)))


def _build_undefined_name_error(option_name: str, undefined_name: str) -> UsageError:
    return UsageError(
        f"The annotation of the option {option_name} uses '{undefined_name}', which is not defined "
        "at run time. Import it outside `if TYPE_CHECKING`, or start the attribute's name with _ "
        "if it is not an option."
    )


def _find_path_role(annotation: Any) -> PathRole | None:
    if isinstance(annotation, PathRole):
        return annotation
    return next(filter(None, map(_find_path_role, typing.get_args(annotation))), None)


def validate_options(
    stage_name: str, stage_class: type[Stage], raw_values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the value of every option for one instance. Strings, as from `--set`, are parsed."""
    options = get_declared_options(stage_class)
    for name in raw_values.keys() - options.keys():
        hint = f"Its options are: {', '.join(options)}." if options else "It has none."
        raise UsageError(
            f"The stage '{stage_name}' has no option '{name}'."
            f"{format_suggestion(name, options)} {hint}"
        )
    values = {}
    for name, option in options.items():
        qualified_name = f"{stage_name}.{name}"
        if name not in raw_values and option.default is not msgspec.NODEFAULT:
            values[name] = copy.copy(option.default)  # Instances must not share a mutable default.
        elif option.undefined_name:
            raise _build_undefined_name_error(qualified_name, option.undefined_name)
        elif name in raw_values:
            values[name] = convert_option(raw_values[name], option.annotation, qualified_name)
        else:
            raise UsageError(
                f"The option {qualified_name} has no default: "
                f"set it in the pipeline file, or with --set {qualified_name}=VALUE."
            )
    return values


def convert_option(value: Any, annotation: Any, option_name: str) -> Any:
    """Convert `value` to the type `annotation`. A string that does not match is parsed as TOML."""
    try:
        return _convert_value(value, annotation)
    except msgspec.ValidationError as error:
        reason = str(error)
    if isinstance(value, str):
        try:
            return _convert_value(_parse_toml_value(value), annotation)
        except tomllib.TOMLDecodeError, RecursionError:
            pass  # `value` is a plain string, so the first error applies.
        except msgspec.ValidationError as error:
            reason = str(error)
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = typing.get_args(annotation)[0]
    if typing.get_origin(annotation) is typing.Literal:
        reason = f"Choose from {', '.join(map(str, typing.get_args(annotation)))}"
    may_be_secret = isinstance(value, dict) or "password" in option_name
    value_text = "" if may_be_secret else f" {value!r:.80}"
    raise UsageError(f"Invalid value{value_text} for {option_name}: {reason}.")


def _parse_toml_value(text: str) -> Any:
    try:
        return float(text)  # Also accepts .5, 5. and 05, which TOML rejects.
    except ValueError:
        return tomllib.loads(f"value = {text}")["value"]


def _convert_value(value: Any, annotation: Any) -> Any:
    return msgspec.convert(value, annotation, strict=False, dec_hook=_convert_path)


def _convert_path(annotation: type, value: Any) -> Path:
    if annotation is not Path:
        raise TypeError(f"An option cannot be of the type `{annotation.__name__}`")
    return Path(os.path.expanduser(value))
