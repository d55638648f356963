"""Tells whether a program has changed a module since importing it.

A worker imports an environment's modules afresh, so it would miss `my_module.PRICE = 5`.
"""

import importlib.util
import sys
import sysconfig
import types
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

_DEPTH = 5
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(module: types.ModuleType) -> int:
    """Equal in any process for equal globals, and attributes of the module's own classes."""

    def describe(value: Any, depth: int) -> Any:
        if isinstance(value, int | float | str | bytes | np.generic | None):
            return value
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.shape, zlib.crc32(value.tobytes())
        if isinstance(value, types.FunctionType):
            return value.__code__.co_filename, value.__code__.co_firstlineno
        foreign = isinstance(value, type) and value.__module__ != module.__name__
        if not depth or foreign or (isinstance(value, types.ModuleType) and value is not module):
            return getattr(value, "__name__", None)
        if isinstance(value, list | tuple):
            return [describe(item, depth - 1) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(describe(item, depth - 1)) for item in value)
        items = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        return [
            (describe(key, 0), describe(item, depth - 1))
            for key, item in items.items()
            if not (isinstance(key, str) and key.startswith("__") and not callable(item))
            and not (isinstance(value, Space) and key == "_np_random")  # `sample` makes it.
            and not isinstance(item, types.ModuleType)  # A package gains these as they load.
        ]

    return zlib.crc32(repr(describe(module, _DEPTH)).encode())


def modules_behind(env: Any) -> set[str]:
    """The modules of the environment's class, and every loaded one that is the user's own."""
    names = {cls.__module__ for cls in type(env.unwrapped).__mro__ if hasattr(cls, "step")}
    for name, module in list(sys.modules.items()):
        if not (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED):
            names.add(name)
    ours = ("__main__", "canter", "gymnasium.core")
    return {name for name in names if name not in ours and not name.startswith("canter.")}


def is_pristine(name: str) -> bool:
    """Compares a module with a second copy, so only for modules whose import has no effects."""
    spec = importlib.util.find_spec(name)
    assert spec and spec.loader
    spec.loader.exec_module(copy := importlib.util.module_from_spec(spec))
    return digest(copy) == digest(sys.modules[name])
