"""`--help`, `stages` and `graph`."""

import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from streamface import cli
from streamface.graph.planning.registry import BUILTIN_STAGES
from tests.support.graph import PLUGINS_PATH, run_cli

SLOW_IMPORTS = {"av", "cv2", "numba", "onnxruntime", "scipy"}


def get_output(*arguments):
    result = CliRunner().invoke(cli.streamface, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "streamface", *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in import_log.splitlines()}


def test_help_and_graph_avoid_slow_imports():
    assert not list_imported_modules("--help") & (SLOW_IMPORTS | {"numpy", "zmq"})
    assert (
        not list_imported_modules("graph", "--out=o.mp4", "--gallery=g.db", "--show") & SLOW_IMPORTS
    )


def test_every_listed_command_loads():
    for name in cli.streamface.list_commands(None):
        assert f" {name} " in get_output(name, "--help")


def test_stages_shows_every_stage_and_its_options():
    lines = get_output("stages").splitlines()
    assert set(BUILTIN_STAGES) <= set(lines)
    assert any("fov_deg = 60.0" in line for line in lines)
    assert "path (required)" in get_output("stages", f"{PLUGINS_PATH}:CallRecorder")


def test_stages_preserves_the_case_of_provided_fields(tmp_path):
    (tmp_path / "smile.py").write_text(
        "import streamface\nclass Smile(streamface.Stage):\n    provides = {'AU12'}\n"
    )
    assert "Provides AU12." in get_output("stages", f"{tmp_path / 'smile.py'}:Smile")


def test_stages_lists_the_event_types_that_a_plugin_emits():
    plugin_path = Path(__file__).parents[2] / "examples/gestures/streamface_gestures.py"
    assert "emits gesture." in get_output("stages", f"{plugin_path}:Gestures")


def test_graph_loads_a_plugin_through_its_entry_point(tmp_path):
    (tmp_path / "nods.py").write_text(
        "import streamface\nclass Nod(streamface.Stage):\n    needs = {'pose'}\n"
    )
    (metadata := tmp_path / "nods-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: nods\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[streamface.stages]\nnods = nods:Nod\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    graph_text = run_cli("graph", "--set=nods.worker=own", env=environment).stdout
    assert "+- worker own\n|    nods" in graph_text


def test_graph_prints_workers_and_edges():
    text = get_output("graph", "per-stage", "--out=o.mp4")
    assert text.index("worker track") < text.index("worker main") < text.index("worker video (side")
    assert '"track" -> "pose" [label="landmarks"];' in get_output("graph", "--dot")
