"""Typed, documented settings. One declaration serves Python, the command line and TOML."""

import dataclasses
import difflib
import functools
import math
import numbers
import operator
import os
import re
import sys
import types
import typing
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Literal, NewType, Self

from canter.errors import UsageError, suggest

AUTO = "auto"  # How a setting whose value is None is spelt outside Python.

Duration = NewType("Duration", float)  # Seconds, also written 90s, 10m or 2h.


class Code(str):
    """A setting that names the user's code. The text alone imports nothing."""

    target: Any = None  # The object, once someone who may import it has supplied it.

    @classmethod
    def of(cls, target: Any, name: str | None = None) -> Self:
        """Its name is `module:name` only if importing that would give it again."""
        module, own = getattr(target, "__module__", ""), getattr(target, "__name__", "")
        found = module != "__main__" and getattr(sys.modules.get(module), own, None) is target
        code = cls(name or (f"{module}:{own}" if found else own or type(target).__name__))
        code.target = target
        return code

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and (str(self), id(self.target)) == (
            str(other),
            id(other.target),
        )

    __hash__ = str.__hash__


_LIMITS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le}
_COUNT = re.compile(r"([+-]?\d[\d_]*\.?\d*(?:e\+?\d{1,2})?)([kmb]?)")
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_SPAN = re.compile(r"(\d+\.?\d*|\.\d+) ?(s|min|m|h|d) ?")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_OTHER_NAMES = {  # What other libraries call our settings. Only for messages.
    "buffer_size": "replay_capacity",
    "gamma": "discount",
    "learning_starts": "warmup_steps",
    "lr": "learning_rate",
    "n_steps": "rollout_length",
    "num_steps": "rollout_length",
    "net_arch": "hidden_sizes",
    "target_update_interval": "target_every",
    "timesteps": "steps",
    "train_freq": "update_every",
    "total_timesteps": "steps",
    "vf_coef": "value_coef",
}
_KIND_NAMES: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    Duration: "a time, such as 90s, 10m or 1h30m",
    Code: "my_module:name, or in Python the object itself",
}


def setting(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    traced: bool | None = None,
    resumable: bool | None = None,
) -> Any:
    """A dataclass field with its help text and its range.

    A `traced` setting enters the compiled program as a float32, and by default only floats do.
    A `resumable` one may change when a run resumes, and by default only traced ones may.
    """
    limits = {"at least": at_least, "above": above, "at most": at_most}
    given = {words: limit for words, limit in limits.items() if limit is not None}
    metadata = {"help": help, "limits": given, "traced": traced, "resumable": resumable}
    return dataclasses.field(
        default=default, metadata={k: v for k, v in metadata.items() if v is not None}
    )


def divisor_near(number: int, target: float) -> int:
    small = [d for d in range(1, int(number**0.5) + 1) if number % d == 0]
    return min(small + [number // d for d in small], key=lambda d: max(d / target, target / d))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def show(value: Any) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, tuple | list):
        return " ".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return AUTO if value is None else str(value)


@dataclasses.dataclass(frozen=True)
class Field:
    """What one setting accepts."""

    name: str
    default: Any
    help: str
    limits: Mapping[str, float]
    kind: Any
    choices: tuple[str, ...]
    many: bool
    optional: bool
    traced: bool
    resumable: bool
    env_arg: bool = False  # Whether it is given through --env-arg, and has no flag of its own.

    def convert(self, value: Any) -> Any:
        """The setting's typed value, from text or from a Python or TOML value."""
        if hasattr(value, "tolist"):  # NumPy scalars and arrays
            value = value.tolist()
        if self.optional and value in (None, AUTO, [AUTO]):
            return None
        if self.optional and self.kind is not str and not self.many and value == "none":
            return None
        if not self.many:
            return self._convert_one(value)
        items = value if isinstance(value, tuple | list) else [value]
        return tuple(self._convert_one(item) for item in items)

    def _convert_one(self, value: Any) -> Any:
        named = f"{self.name} ({'--env-arg' if self.env_arg else flag(self.name)})"
        try:
            result = _parse(self.kind, value)
        except ValueError, ArithmeticError:
            wanted = _KIND_NAMES[self.kind]
            marks = "commas" if self.env_arg else "spaces"
            plural = f" for each of its values, separated by {marks}" if self.many else ""
            raise UsageError(f"{named} takes {wanted}{plural}, not {value!r}.") from None
        if self.choices and result not in self.choices:
            raise UsageError(f"{named} cannot be {value!r}. {suggest(result, self.choices)}")
        if not all(_LIMITS[words](result, limit) for words, limit in self.limits.items()):
            wanted = " and ".join(f"{words} {limit:,}" for words, limit in self.limits.items())
            raise UsageError(f"{named} must be {wanted}, not {value}.")
        return result


def _parse(kind: Any, value: Any) -> Any:
    if kind is Code and (isinstance(value, str) or callable(value)):
        return value if isinstance(value, Code) else (Code.of if callable(value) else Code)(value)
    if kind is Duration:
        spans = _SPAN.findall(text := str(value).strip().lower())
        if spans and not _SPAN.sub("", text):
            return sum(float(number) * _SECONDS[unit] for number, unit in spans)
        kind = float
    if kind is bool:
        return ["false", "true"].index(str(value).lower()) == 1
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if kind is float and isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        if math.isfinite(number := float(value)):
            return number
    elif kind is int and (match := _COUNT.fullmatch(str(value).strip().lower())):
        count = Decimal(match[1]) * _MULTIPLIERS[match[2]]
        if count == int(count):
            return int(count)
    raise ValueError(value)


def _unaliased(hint: Any) -> Any:
    return _unaliased(hint.__value__) if isinstance(hint, typing.TypeAliasType) else hint


@functools.cache
def fields_of(cls: type) -> dict[str, Field]:
    """The settings that a class declares, by name."""
    hints = typing.get_type_hints(cls)
    result = {}
    for field in dataclasses.fields(cls):
        hint = _unaliased(hints[field.name])
        if optional := isinstance(hint, types.UnionType):
            hint = _unaliased(next(x for x in typing.get_args(hint) if x is not types.NoneType))
        if many := typing.get_origin(hint) is tuple:
            hint = _unaliased(typing.get_args(hint)[0])
        choices = typing.get_args(hint) if typing.get_origin(hint) is Literal else ()
        kind = str if choices else hint
        if kind not in _KIND_NAMES:
            raise UsageError(
                f"The setting {cls.__name__}.{field.name} has the type {hint}. "
                "Use bool, int, float, str, a Literal of strings, or a tuple of those."
            )
        text, limits = field.metadata.get("help", ""), field.metadata.get("limits", {})
        traced = field.metadata.get("traced", kind is float)
        resumable = field.metadata.get("resumable", traced)
        result[field.name] = Field(
            field.name,
            field.default,
            text,
            limits,
            kind,
            choices,
            many,
            optional,
            traced,
            resumable,
            issubclass(cls, EnvArguments),
        )
    return result


def suggest_setting(name: str, known: Iterable[str]) -> str | None:
    """The setting that a wrong name probably means."""
    options = list(known)
    if (ours := _OTHER_NAMES.get(name)) in options:
        return ours
    return next(iter(difflib.get_close_matches(name, options, n=1)), None)


def reject_unknown(names: Iterable[str], known: Iterable[str], where: str) -> None:
    options = list(known)
    for name in names:
        if name not in options:
            hint = suggest(suggest_setting(name, options) or name, options)
            raise UsageError(f"{name} is not a setting of {where}. {hint}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of all settings: values are converted and checked on construction."""

    def __new__(cls, **given: Any) -> Self:
        self = super().__new__(cls)
        vars(self)["_given"] = set(given)
        return self

    def given(self) -> dict[str, Any]:
        """The settings that were named, as opposed to left at their defaults."""
        return {name: getattr(self, name) for name in vars(self)["_given"]}

    def __post_init__(self) -> None:
        for name, field in self.fields().items():
            object.__setattr__(self, name, field.convert(getattr(self, name)))

    @classmethod
    def fields(cls) -> dict[str, Field]:
        return fields_of(cls)  # type: ignore[arg-type]

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.given() | changes)

    def fill(self, **defaults: Any) -> Self:
        """Sets those of the named settings that are still None."""
        open_ones = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.replace(**open_ones)


class EnvArguments(Settings):
    """Settings that are given as an environment's arguments."""
