"""A hash of everything that Numba compiles into a function's machine code.

Numba invalidates a cached function only when its own file changes, although the machine code also
contains the functions that it inlines and the values of the globals that they read.
"""

import builtins
import hashlib
import itertools
import sys
from collections.abc import Container, Iterator
from dis import opmap
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LOAD_GLOBAL, _EXTENDED_ARG = opmap["LOAD_GLOBAL"], opmap["EXTENDED_ARG"]


def compute_fingerprint(function: FunctionType, inline_functions: Container[Any]) -> str:
    """Hash the source files and constants that `function` depends on, transitively.

    The globals of compiled functions and of `inline_functions` are hashed recursively. Any other
    callable, such as a class or an intrinsic, contributes the source file that defines it.
    """
    hasher = _DependencyHasher(inline_functions)
    hasher.add_source_file("streamface.jit.decorators")  # It sets the compiler options.
    hasher.add_function(function)
    return hasher.digest.hexdigest()[:16]


class _DependencyHasher:
    def __init__(self, inline_functions: Container[Any]) -> None:
        self.digest = hashlib.sha256()
        self._inline_functions = inline_functions
        self._visited_keys: set[object] = set()

    def add_source_file(self, module_name: str | None) -> None:
        path = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
        if path.endswith(".py") and self._mark_visited(path):
            self.digest.update(Path(path).read_bytes())

    def add_function(self, function: FunctionType) -> None:
        if not self._mark_visited(function):
            return
        self.add_source_file(function.__module__)
        for code in _walk_code_objects(function.__code__):
            for name in _list_global_names(code):
                if name in function.__globals__:
                    self._add_value(function.__globals__[name], code)
                elif not hasattr(builtins, name):
                    raise NameError(
                        f"{function.__qualname__} reads the global {name!r}, which must be defined "
                        "before jit_compile is applied, because its value is part of the cache key"
                    )
        closure_values = tuple(cell.cell_contents for cell in function.__closure__ or ())
        self._add_value((function.__defaults__, closure_values), function.__code__)

    def _add_value(self, value: Any, reader: CodeType) -> None:
        """Hash `value`. Of a module, hash only the attributes that the code `reader` names."""
        if isinstance(value, ModuleType):
            if self._mark_visited((value, reader)):
                for name in reader.co_names:
                    if name in vars(value):
                        self._add_value(vars(value)[name], reader)
        elif isinstance(value, np.ndarray):
            self.digest.update(f"{value.dtype}{value.shape};".encode() + value.tobytes())
        elif isinstance(value, tuple):
            self.digest.update(f"{getattr(value, '_fields', len(value))};".encode())
            for item in value:
                self._add_value(item, reader)
        elif callable(value):
            self.digest.update(f"{getattr(value, '__name__', '')};".encode())
            if hasattr(value, "py_func"):
                self.add_function(value.py_func)
            elif value in self._inline_functions:
                self.add_function(value)
            else:
                self.add_source_file(getattr(value, "__module__", None))
        else:
            self.digest.update(f"{value!r};".encode())

    def _mark_visited(self, key: object) -> bool:
        """Record `key`, and return whether it is new."""
        is_new = key not in self._visited_keys
        self._visited_keys.add(key)
        return is_new


def _walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code_objects(constant)


@cache
def _list_global_names(code: CodeType) -> list[str]:
    """Return the globals that `code` loads. `dis.get_instructions` is too slow for start-up."""
    names, high_bits = [], 0
    for opcode, low_byte in itertools.batched(code.co_code, 2, strict=True):
        if opcode == _LOAD_GLOBAL:
            names.append(code.co_names[(high_bits | low_byte) >> 1])
        high_bits = (high_bits | low_byte) << 8 if opcode == _EXTENDED_ARG else 0
    return list(dict.fromkeys(names))
