"""Canter's own JAX environments. `canter.registration` lists their ids and time limits."""

import dataclasses
from typing import Any

from canter.errors import UsageError, suggest
from canter.imports import import_object
from canter.settings import EnvArguments


def build(target: str, **args: Any) -> Any:
    """An instance of the class that `NATIVE_ENVS` names as `target`."""
    cls = import_object(f"{__name__}.{target}")
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}
    for name, value in args.items():
        if name not in defaults:
            raise UsageError(f"{cls.__name__} has no argument {name!r}. {suggest(name, defaults)}")
        checks_itself = issubclass(cls, EnvArguments)
        if not (checks_itself or isinstance(value, int | float) or value is defaults[name]):
            raise UsageError(f"{name} takes a value such as {defaults[name]}, not {value!r}.")
    return cls(**args)
