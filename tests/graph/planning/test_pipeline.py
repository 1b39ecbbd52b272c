import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamface.errors import UsageError
from streamface.graph.planning.pipeline import load_pipeline

SETTINGS = st.dictionaries(
    st.sampled_from([f"{stage}.{key}" for stage in "ab" for key in ("x", "y", "worker")]),
    st.integers(0, 9) | st.booleans() | st.text('ab\\" é', max_size=3),
)
"""Values by STAGE.OPTION, with few distinct keys so that files often override each other."""


def write_pipeline_file(path, settings, base_path=None):
    lines = [f"extends = {json.dumps(base_path.name)}"] if base_path else []
    lines += [f"stages.{key} = {json.dumps(value)}" for key, value in settings.items()]
    path.write_text("\n".join(lines))
    return path


def get_settings(pipeline):
    return {
        f"{stage}.{key}": value
        for stage in "ab"
        for key, value in pipeline.stages.get(stage, {}).items()
    }


@given(st.lists(SETTINGS, min_size=1, max_size=4), SETTINGS)
def test_load_pipeline_keeps_last_value_of_each_key_in_list_and_extends_chain(layers, options):
    expected = {key: value for layer in [*layers, options] for key, value in layer.items()}
    with tempfile.TemporaryDirectory() as directory:
        paths, derived_path = [], None
        for index, layer in enumerate(layers):
            paths.append(write_pipeline_file(Path(directory, f"{index}.toml"), layer))
            derived_path = write_pipeline_file(
                Path(directory, f"derived{index}.toml"), layer, derived_path
            )
        assert get_settings(load_pipeline(paths, options)) == expected
        assert get_settings(load_pipeline(derived_path, options)) == expected


@given(SETTINGS, SETTINGS, SETTINGS)
def test_load_pipeline_applies_common_base_once(base_settings, first_settings, second_settings):
    with tempfile.TemporaryDirectory() as directory:
        base_path = write_pipeline_file(Path(directory, "base.toml"), base_settings)
        paths = [
            write_pipeline_file(Path(directory, "first.toml"), first_settings, base_path),
            write_pipeline_file(Path(directory, "second.toml"), second_settings, base_path),
        ]
        actual = get_settings(load_pipeline(paths))
    assert actual == base_settings | first_settings | second_settings


@given(SETTINGS, SETTINGS)
def test_load_pipeline_drops_inherited_options_of_replaced_stage(base_settings, settings):
    settings = settings | {"a.use": "other"}
    inherited_settings = {
        key: value for key, value in base_settings.items() if key not in ("a.x", "a.y")
    }
    with tempfile.TemporaryDirectory() as directory:
        base_path = write_pipeline_file(Path(directory, "base.toml"), base_settings)
        path = write_pipeline_file(Path(directory, "derived.toml"), settings, base_path)
        assert get_settings(load_pipeline(path)) == inherited_settings | settings
        assert get_settings(load_pipeline(base_path, settings)) == inherited_settings | settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = ["default", "csv"]', "for `extends` in .*Expected `str`"),
        ('sources.a.location = ["0", "1"]', r"`location` of \[sources.a\] .* must be one string"),
    ],
)
def test_load_pipeline_rejects_list_for_single_value(tmp_path, text, message):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_pipeline(path)


def test_load_pipeline_rejects_extends_cycle(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "b.toml"')
    (tmp_path / "b.toml").write_text('extends = "a.toml"')
    with pytest.raises(UsageError, match="extends itself"):
        load_pipeline(tmp_path / "a.toml")
