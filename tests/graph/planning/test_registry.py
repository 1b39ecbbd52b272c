import importlib
import inspect
import pkgutil

import streamface.stages
from streamface.graph.planning.registry import BUILTIN_STAGES
from streamface.graph.stage import Stage


def test_builtin_stage_table_lists_every_stage_class_under_its_module_name():
    expected = []
    for module_info in pkgutil.walk_packages(streamface.stages.__path__, "streamface.stages."):
        module = importlib.import_module(module_info.name)
        expected += [
            (module.__name__.rpartition(".")[2], f"{module.__name__}:{class_name}")
            for class_name, member in inspect.getmembers(module, inspect.isclass)
            if issubclass(member, Stage) and member.__module__ == module.__name__
        ]
    assert sorted(BUILTIN_STAGES.items()) == sorted(expected)
