"""What a sweep file asks for."""

import functools
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import xxhash

from canter.agents.algorithm import Algorithm
from canter.agents.registry import name_of
from canter.envs.source import parse_args
from canter.errors import UsageError
from canter.settings import Field, show
from canter.sweeping.settings import MAX_TRIALS, SearchSettings
from canter.training.config import Config
from canter.training.settings import MAX_SEED, OF_THE_MACHINE, RunSettings
from canter.training.warm_start import inherited_settings

ARGUMENT = "env_args."  # In front of an environment's argument, where it is varied.
LONGEST_NAME, FEWEST_FRESH_SEEDS = 80, 3
_RANGE = "Give a list of choices, or a range such as { low = 1e-4, high = 1e-2, log = true }."


def _tidy(table: Any, name: str) -> dict[str, Any]:
    if not isinstance(table, Mapping):
        raise UsageError(f"{name} is a table. Write [{name}], and then a line for each setting.")
    result = {str(key).replace("-", "_"): value for key, value in table.items()}
    if isinstance(result.get("env_args"), Mapping):
        result |= {ARGUMENT + key: value for key, value in result.pop("env_args").items()}
    return result


def plain(value: Any) -> Any:
    """As JSON can hold it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, functools.partial):
        return f"{plain(value.func)}{plain([*value.args, value.keywords])}"
    if isinstance(value, Algorithm):
        return " ".join(
            [name_of(type(value)), *(f"{k}={show(x)}" for k, x in sorted(value.given().items()))]
        )
    return getattr(value, "__name__", type(value).__name__)


def folder_name(choices: Mapping[str, Any]) -> str:
    """It depends on the choices alone, so a grid can grow."""
    text = ",".join(
        f"{key.removeprefix(ARGUMENT)}={show(plain(x))}" for key, x in sorted(choices.items())
    )
    safe = re.sub(r"[^\w=,.+-]+", "-", text, flags=re.ASCII)
    if safe == text and len(text) <= LONGEST_NAME:
        return text
    return f"{safe[:LONGEST_NAME]}-{xxhash.xxh32_hexdigest(text.encode())}"


def config_of(values: Mapping[str, Any]) -> Config:
    return Config.merge({}, values, inherited_settings)


def combined(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """As `canter.train` takes them."""
    values = {key: value for layer in layers for key, value in layer.items()}
    own = {
        key.removeprefix(ARGUMENT): values.pop(key)
        for key in list(values)
        if key.startswith(ARGUMENT)
    }
    return values | ({"env_args": parse_args(values.get("env_args", {})) | own} if own else {})


class Cell(NamedTuple):
    """One combination of the grid: a trial or, in a search, a study."""

    name: str
    task: str  # Its environment, without any arguments that are searched.
    choices: dict[str, Any]
    space: dict[str, Any]  # What is searched: lists of choices, and ranges.

    def chosen(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        """A trial's settings. From a list, it has drawn a place."""
        listed = {name: x for name, x in self.space.items() if isinstance(x, list)}
        return self.choices | {k: listed[k][x] if k in listed else x for k, x in drawn.items()}


@dataclass(frozen=True)
class Design:
    fixed: dict[str, Any]
    grid: dict[str, list[Any]]
    search: SearchSettings | None
    space: dict[str, Any]  # Empty for each algorithm's own.

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> Self:
        fixed = {"algorithm": "ppo", **content}
        grid, search, space = _tidy(fixed.pop("grid", {}), "grid"), None, {}
        if "search" in fixed or "trials" in fixed:
            space = _tidy(fixed.pop("search", {}), "search")
            own = {
                k: table.pop(k)
                for table in (fixed, space)
                for k in SearchSettings.fields()
                if k in table
            }
            search = SearchSettings(**own)
        for name in ("algorithm", "env"):
            if name in space:
                raise UsageError(f"[search] cannot choose {name}. Above it, write {name} = [...].")
            if isinstance(fixed.get(name), list | tuple) and name not in grid:
                grid[name] = fixed.pop(name)
        if "algorithm" in grid and "algorithm" not in content:
            del fixed["algorithm"]
        for name in (*grid, *space):
            if name in fixed or (name in grid and name in space):
                raise UsageError(f"{name} is given in two places. Keep one.")
            if name in ("seed", "seeds"):
                raise UsageError(f"{name} is the same for all trials. At the top, write seeds = 5.")
        grid = {name: x.tolist() if hasattr(x, "tolist") else x for name, x in grid.items()}
        for name, values in grid.items():
            if not (isinstance(values, list | tuple | range) and len(values)):
                raise UsageError(f"In [grid], {name} takes a list of values, not {values!r}.")
        count = math.prod(map(len, grid.values())) * (search.trials if search else 1)
        if count > MAX_TRIALS:
            raise UsageError(
                f"This sweep has {count:,} trials, and the most is {MAX_TRIALS:,}. Give fewer "
                "values, or let [search] choose among them."
            )
        return cls(fixed, {name: list(values) for name, values in grid.items()}, search, space)

    def identity(self) -> dict[str, Any]:
        """What cannot change once trials have run. More values and more trials may follow."""
        search = self.search and self.search.values() | {"trials": None} | self.space
        fixed = {name: x for name, x in self.fixed.items() if name not in OF_THE_MACHINE}
        return dict(plain(fixed | {"[grid]": sorted(self.grid), "[search]": search}))

    def space_of(self, algorithm: Algorithm) -> dict[str, Any]:
        """What is searched. By default, it is what the file leaves open of the algorithm's own."""
        if not self.search:
            return {}
        fields, taken = RunSettings.fields() | algorithm.fields(), {*self.fixed, *self.grid}
        usual = {k: x for k, x in algorithm.search_space.items() if k in fields.keys() - taken}
        if not (space := self.space or usual):
            raise UsageError("There is nothing to search. Under [search], name some settings.")
        return {name: _options(name, x, fields.get(name)) for name, x in space.items()}


def _options(name: str, options: Any, field: Field | None) -> Any:
    if isinstance(options, list | tuple) and options:
        return list(options)
    if not isinstance(options, Mapping) or options.keys() - {"log"} != {"low", "high"}:
        raise UsageError(f"In [search], {name} is {options!r}. {_RANGE}")
    low, high, log = options["low"], options["high"], options.get("log", False)
    if field and field.kind in (int, float) and not field.many:
        low, high = field.convert(low), field.convert(high)
    if not ({type(low), type(high)} <= {int, float} and low < high and log in (False, low > 0)):
        raise UsageError(
            f"In [search], {name} needs low under high and, for log, above 0. {_RANGE}"
        )
    return {"low": low, "high": high, "log": log}


def fresh_seeds(run: RunSettings) -> dict[str, int]:
    """Those on which a winner is scored again."""
    count = max(run.seeds, FEWEST_FRESH_SEEDS)
    return {
        "seed": run.seed_range.stop if run.seed_range.stop + count <= MAX_SEED else 0,
        "seeds": count,
    }
