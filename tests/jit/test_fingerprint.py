import sys
from types import ModuleType

import numba
import numpy as np
import pytest

from streamface.jit.fingerprint import compute_fingerprint


def compute_caller_fingerprint(expression, **global_values):
    """Fingerprint a function that reaches `expression` through two inlined functions."""
    namespace = dict(global_values)
    exec(f"inner = lambda: {expression}\nouter = lambda: inner()", namespace)
    exec("caller = lambda: outer()", namespace)
    return compute_fingerprint(namespace["caller"], {namespace["inner"], namespace["outer"]})


def make_module(**attributes):
    module = ModuleType("constants")
    vars(module).update(attributes)
    return module


def make_array(value):
    array = np.zeros(5000)  # Large enough for `repr` to omit the middle element.
    array[2500] = value
    return array


@pytest.mark.parametrize(
    ("expression", "make_constant"),
    [
        ("constant", float),
        ("constant[2500]", make_array),
        ("constant[1][0]", lambda value: (0, (make_array(value),))),
        ("constant.FACTOR", lambda value: make_module(FACTOR=value)),
        ("(lambda: constant)()", int),
        ("constant()", lambda value: numba.njit(lambda: value)),
        ("constant()", lambda value: numba.njit(lambda default=value: default)),
    ],
    ids=["scalar", "array", "tuple", "module", "nested_function", "closure", "default"],
)
def test_fingerprint_changes_only_when_constant_changes(expression, make_constant):
    original_hash, repeated_hash, edited_hash = (
        compute_caller_fingerprint(expression, constant=make_constant(value), unused=index)
        for index, value in enumerate([1, 1, 2])
    )
    assert original_hash == repeated_hash != edited_hash


def test_fingerprint_covers_global_loaded_with_extended_argument():
    constants = {f"constant_{index}": 0 for index in range(200)}
    expression = " + ".join(constants)
    original_hash = compute_caller_fingerprint(expression, **constants)
    assert (
        compute_caller_fingerprint(expression, **constants | {"constant_199": 1}) != original_hash
    )


def test_fingerprint_covers_source_file_of_intrinsic(tmp_path, monkeypatch):
    path = tmp_path / "intrinsics.py"
    monkeypatch.setitem(sys.modules, "intrinsics", make_module(__file__=str(path)))
    intrinsic = type("Intrinsic", (), {"__module__": "intrinsics"})
    fingerprints = set()
    for source in ("WIDTH = 8", "WIDTH = 16"):
        path.write_text(source)
        fingerprints.add(compute_caller_fingerprint("intrinsic()", intrinsic=intrinsic))
    assert len(fingerprints) == 2


def test_fingerprint_rejects_global_that_is_not_yet_defined():
    with pytest.raises(NameError, match="'LATE_CONSTANT', which must be defined before"):
        compute_caller_fingerprint("len(LATE_CONSTANT)")
