"""Reaches a user's code: imports `my_module:Thing`, and reads what a function takes."""

import annotationlib
import importlib
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from canter.errors import UsageError, suggest


def import_module(name: str) -> ModuleType:
    """Imports an installed module, or one in the current directory."""
    parts = name.split(".")
    if not all(part.isidentifier() for part in parts) or parts[-1] == "py":
        raise UsageError(
            f"{name!r} is not a module name. Write it as in an import statement: "
            "my_module or my_package.my_module, without a folder or '.py'."
        )
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports failed.
        raise UsageError(
            f"There is no module {name!r} in {here} or among the installed packages. "
            "Run from the folder that holds it, or install it."
        ) from None


def install_hint(extra: str) -> str:
    return f"Install canter[{extra}]: pip install '.[{extra}]' in Canter's checkout."


def import_extra(name: str, extra: str, user: str) -> Any:
    """Imports a module that one of Canter's extras brings, for the sake of `user`."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(f"{user} needs the package {error.name}. {install_hint(extra)}") from None


def import_object(reference: str) -> Any:
    """The object that `module:name` refers to."""
    module_name, _, name = reference.partition(":")
    module = import_module(module_name)
    if not hasattr(module, name):
        public = [item for item in dir(module) if not item.startswith("_")]
        raise UsageError(f"The module {module_name} has no {name!r}. {suggest(name, public)}")
    return getattr(module, name)


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """Annotations stay unresolved, since they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters
