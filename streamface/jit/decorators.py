"""Numba decorators with this package's compiler options and an on-disk cache."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numba
from numba.extending import register_jitable

from streamface.jit.fingerprint import compute_fingerprint

# With these minor releases, private APIs shorten start-up; any other uses only the public API.
# Add a release here if tests/jit then passes with it.
_VERIFIED_NUMBA_RELEASES = {"0.68"}
USES_PRIVATE_API = ".".join(numba.__version__.split(".")[:2]) in _VERIFIED_NUMBA_RELEASES

_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
if USES_PRIVATE_API:
    from streamface.jit.fast_cache import enable_fast_cache

    _OPTIONS["no_cfunc_wrapper"] = True

_inline_functions: set[Callable[..., Any]] = set()


def jit_compile[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL.

    Every global that `function` or its inlined functions read must already be defined.
    """
    function_copy = _copy_with_fingerprint(cast(FunctionType, function))
    dispatcher = numba.njit(nogil=True, cache=not USES_PRIVATE_API, **_OPTIONS)(function_copy)
    if USES_PRIVATE_API and not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        enable_fast_cache(dispatcher)
    return cast(Function, dispatcher)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Register a function that is inlined into the compiled functions that call it."""
    _inline_functions.add(function)
    # Without `forceinline`, newly compiled code and cached code would round differently.
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def _copy_with_fingerprint(function: FunctionType) -> FunctionType:
    """Append the fingerprint to a copy's `__qualname__`, after which Numba names cache files."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    fingerprint = compute_fingerprint(function, _inline_functions)
    copy.__qualname__ = f"{function.__qualname__}_{fingerprint}"
    return copy
