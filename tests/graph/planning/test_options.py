from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pytest
from msgspec import Meta

import streamface
from streamface.errors import UsageError
from streamface.graph.planning.options import get_declared_options, validate_options
from streamface.graph.planning.registry import load_stage


class OptionsStage(streamface.Stage):
    constant: ClassVar[int] = 1
    rate: Annotated[float, Meta(gt=0)] = 1.0
    text: str | None = None
    flag: bool = False
    names: list[str] = []
    mode: Literal["a", "b"] = "a"
    file: Path | None = None


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("rate", "2", 2.0),
        ("rate", "1e-2", 0.01),
        ("rate", ".5", 0.5),
        ("text", "007", "007"),
        ("text", "true", "true"),
        ("text", "[a]", "[a]"),
        ("flag", "True", True),
        ("flag", "0", False),
        ("names", '["a", "b"]', ["a", "b"]),
        ("file", "a b.txt", Path("a b.txt")),
    ],
)
def test_validate_options_converts_string_to_declared_type(name, text, expected):
    assert validate_options("s", OptionsStage, {name: text})[name] == expected


@pytest.mark.parametrize(
    ("raw_values", "message"),
    [
        ({"rate": "0"}, "> 0"),
        ({"rate": "nan"}, "> 0"),
        ({"rate": "1,5"}, "'1,5' for s.rate"),
        ({"mode": "c"}, "Choose from a, b"),
        ({"constant": 2}, "no option 'constant'"),
    ],
)
def test_validate_options_rejects_invalid_value(raw_values, message):
    with pytest.raises(UsageError, match=message):
        validate_options("s", OptionsStage, raw_values)


def test_validate_options_copies_mutable_default():
    validate_options("s", OptionsStage, {})["names"].append("x")
    assert validate_options("s", OptionsStage, {})["names"] == []


TYPE_CHECKING_PLUGIN = """
from typing import TYPE_CHECKING, Annotated, ClassVar
import streamface

if TYPE_CHECKING:
    from pathlib import Path
    from torch.nn import Module
    from streamface import OUTPUT_PATH

class Plugin(streamface.Stage):
    _network: Module
    cache: ClassVar[dict[str, Module]] = {}
    network: Module | None = None
    weights: Annotated[Path | None, streamface.INPUT_PATH] = None
    limit_deg: float = 30.0
    labels: list["str"] = []

    def process(self, frame: Module) -> None: ...

class UnresolvedMarker(streamface.Stage):
    path: Annotated[str, OUTPUT_PATH] = "notes.txt"
"""


@pytest.fixture(params=["", "from __future__ import annotations"], ids=["deferred", "strings"])
def plugin_path(request, tmp_path):
    (path := tmp_path / "plugin.py").write_text(request.param + TYPE_CHECKING_PLUGIN)
    return path


def test_options_tolerate_type_checking_only_annotations(plugin_path):
    stage_class = load_stage(f"{plugin_path}:Plugin")
    values = validate_options("s", stage_class, {"limit_deg": "25", "labels": '["a"]'})
    assert values == {"network": None, "weights": None, "limit_deg": 25.0, "labels": ["a"]}
    assert get_declared_options(stage_class)["weights"].path_role is streamface.INPUT_PATH


def test_setting_option_with_type_checking_only_annotation_names_the_type(plugin_path):
    with pytest.raises(UsageError, match=r"s\.weights uses 'Path'.*TYPE_CHECKING"):
        validate_options("s", load_stage(f"{plugin_path}:Plugin"), {"weights": "a.pt"})


def test_option_with_type_checking_only_path_marker_is_rejected(plugin_path):
    with pytest.raises(UsageError, match="uses 'OUTPUT_PATH'"):
        validate_options("s", load_stage(f"{plugin_path}:UnresolvedMarker"), {})
