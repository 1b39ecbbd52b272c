"""Loads cached machine code without importing Numba's compiler, through Numba's private API.

Import this module only for a Numba release that `decorators` lists as verified.
"""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class _FastFunctionCache(FunctionCache):
    """Skips `target_context.refresh()`, whose imports would be a third of the start-up time."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except AttributeError, TypeError, OSError:
            # A patch release changed the private API, or Windows reports a sharing violation.
            return super().load_overload(sig, target_context)


def enable_fast_cache(dispatcher: Any) -> None:
    dispatcher._cache = _FastFunctionCache(dispatcher.py_func)
