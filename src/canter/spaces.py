"""Observation and action spaces as plain, hashable data, and values in the agent's form.

Agents see observations as a tuple of arrays, one per entry, and produce flat actions: indices
from zero, bits, or numbers for which -1 and 1 are the bounds. Conversions work on NumPy and
JAX arrays alike, with any leading batch axes.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from canter.errors import UsageError

type Array = Any  # From NumPy or from JAX.

MASK_KEY = "action_mask"
UNBOUNDED = 1e18  # Larger bounds are stand-ins for infinity, such as the largest float32.


@dataclass(frozen=True)
class Box:
    """Numbers. The bounds are flat; for observations they are only the overall extremes."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def stored_dtype(self) -> str:
        return self.dtype if self.dtype in ("uint8", "bool") else "float32"

    @functools.cached_property
    def _scaling(self) -> tuple[Array, Array, Array, Array]:
        low, high = np.array(self.low), np.array(self.high)
        has_low, has_high = low > -UNBOUNDED, high < UNBOUNDED
        # A missing bound is placed so that the policy starts with unit noise inside the space.
        start = np.where(has_low, low, np.where(has_high, high - 2, -1))
        end = np.where(has_high, high, start + 2)
        half_open = has_low != has_high
        fits_origin = half_open & (low <= -1) & (high >= 1)
        centre = np.where(fits_origin, 0, (start + end) / 2)
        return centre, (end - start) / 2, low, high

    def decode(self, action: Array) -> Array:
        centre, radius, low, high = self._scaling
        value = (centre + radius * action).clip(low, high)
        return value if self.dtype.startswith("float") else value.round()

    def encode(self, value: Array) -> Array:
        centre, radius, low, high = self._scaling
        return (value.clip(low, high) - centre) / np.where(radius > 0, radius, 1)

    def excess(self, value: Array) -> Array:
        """How far each number is beyond its bounds, in the units of `encode`."""
        _, radius, low, high = self._scaling
        return abs(value - value.clip(low, high)) / np.where(radius > 0, radius, 1)

    @property
    def radius(self) -> Array:
        """The environment's units in one of the agent's."""
        return self._scaling[1]

    @property
    def bounded(self) -> bool:
        return max(map(abs, self.low + self.high)) < UNBOUNDED

    def invalid(self, value: Array) -> Array:
        """Which elements of a stored observation are unusable. Box bounds are only a hint."""
        return ~(abs(value) < np.inf) if value.dtype.kind == "f" else value != value

    def __str__(self) -> str:
        return f"Box({min(self.low):g} to {max(self.high):g}, {self.shape}, {self.dtype})"


@dataclass(frozen=True)
class Choice:
    """Gymnasium's Discrete, whose shape is (), or MultiDiscrete."""

    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    stored_dtype = "int32"

    def decode(self, action: Array) -> Array:
        return action + np.array(self.starts) if any(self.starts) else action

    def encode(self, value: Array) -> Array:
        return value - np.array(self.starts)

    def invalid(self, value: Array) -> Array:
        sizes = np.array(self.sizes, np.int32).reshape(self.shape)
        return (value < 0) | (value >= np.broadcast_to(sizes, value.shape))

    def __str__(self) -> str:
        if not self.shape:
            start = f", start={self.starts[0]}" if self.starts[0] else ""
            return f"Discrete({self.sizes[0]}{start})"
        start = f", start={list(self.starts)}" if any(self.starts) else ""
        return f"MultiDiscrete({list(self.sizes)}{start})"


@dataclass(frozen=True)
class Binary:
    """Gymnasium's MultiBinary."""

    shape: tuple[int, ...]
    dtype: str

    stored_dtype = "bool"

    def decode(self, action: Array) -> Array:
        return action

    def encode(self, value: Array) -> Array:
        return value

    def invalid(self, value: Array) -> Array:
        return value != value

    def __str__(self) -> str:
        return f"MultiBinary({self.shape})"


type Space = Box | Choice | Binary
_KINDS = {"Box": Box, "Choice": Choice, "Binary": Binary}


@dataclass(frozen=True)
class Entry:
    """One array of an observation, and the keys that lead to it in a Dict or Tuple."""

    path: tuple[str | int, ...]
    space: Space
    # If the first axis is a stack of the latest frames, what fills it at an episode's start:
    # "zero", or "reset" for the first frame. Replay then stores each frame once.
    stack_padding: str | None = None

    @property
    def name(self) -> str:
        return ".".join(map(str, ("observation", *self.path)))

    @functools.cached_property
    def offset(self) -> Array | None:
        if isinstance(self.space, Choice) and any(self.space.starts):
            return np.reshape(self.space.starts, self.space.shape)
        return None

    @property
    def is_whole(self) -> bool:
        """Whether `pick` has nothing to do."""
        return not self.path and self.offset is None

    def pick(self, observation: Any) -> Any:
        """This entry of an observation as the environment gave it, with choices from zero."""
        for key in self.path:
            observation = observation[key]
        return observation if self.offset is None else observation - self.offset

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path))}: {self.space}" if self.path else str(self.space)


class InfoField(NamedTuple):
    """A number in `info`, of which logs keep each episode's last value or its sum."""

    key: str
    summed: bool
    rare: bool  # Whether an environment may go a whole episode without it.
    column: str


@dataclass(frozen=True)
class EnvSpec:
    """All that an agent knows of an environment."""

    observations: tuple[Entry, ...]
    action: Space
    masked: bool = False
    logged: tuple[InfoField, ...] = ()  # Agents never see these, and no file records them.

    @property
    def action_size(self) -> int:
        return math.prod(self.action.shape)

    @property
    def action_dtype(self) -> str:
        return "float32" if isinstance(self.action, Box) else "int32"

    @property
    def stack_size(self) -> int:
        """The most frames that an observation is known to stack."""
        return max(e.space.shape[0] if e.stack_padding else 1 for e in self.observations)

    @property
    def frame_bytes(self) -> int:
        """What replay stores of one observation."""
        return sum(
            math.prod(entry.space.shape[bool(entry.stack_padding) :])
            * np.dtype(entry.space.stored_dtype).itemsize
            for entry in self.observations
        )

    @property
    def mask_parts(self) -> tuple[int, ...]:
        """The number of mask entries for each dimension of the action."""
        if isinstance(self.action, Choice):
            return self.action.sizes
        return (2,) * self.action_size if isinstance(self.action, Binary) else ()

    @functools.cached_property
    def mask_size(self) -> int:
        return sum(self.mask_parts)

    def env_action(self, action: Array) -> Array:
        """The agent's actions [..., action_size], as the environment accepts them."""
        value = self.action.decode(action)
        value = value.reshape(value.shape[:-1] + self.action.shape)
        if isinstance(value, np.ndarray):
            return value.astype(self.action.dtype)
        # JAX holds 64-bit types in 32 bits, and warns when asked for more.
        return value.astype(self.action.dtype.replace("64", "32"))

    def nest(self, entries: Sequence[Array]) -> Any:
        """Undoes each entry's `pick`. A Tuple comes back as a dict, keyed by place."""
        root: dict[Any, Any] = {}
        for entry, value in zip(self.observations, entries, strict=True):
            node, (*parents, last) = root, (None, *entry.path)
            for key in parents:
                node = node.setdefault(key, {})
            node[last] = value if entry.offset is None else value + entry.offset
        return root[None]

    def flat_mask(self, mask: Any) -> Array:
        """One environment's mask as a flat array, from either form that users give."""
        if isinstance(mask, tuple | list) and len(mask) and np.ndim(mask[0]):
            mask = np.concatenate([np.ravel(part) for part in mask])
        flat = np.asarray(mask, bool).reshape(-1)
        if flat.size != self.mask_size:
            raise UsageError(
                f"The action mask has {flat.size} entries, but {self.action} needs "
                f"{self.mask_size}: one for each value of each dimension, true where it is allowed."
            )
        return flat

    def lacks_action(self, mask: Array) -> Array:
        """Whether masks [..., mask_size] leave some dimension with no allowed value."""
        ends = np.cumsum(self.mask_parts)
        parts = zip(ends - self.mask_parts, ends, strict=True)
        return functools.reduce(lambda a, b: a | b, (~mask[..., i:j].any(-1) for i, j in parts))

    def describe_observations(self) -> str:
        return ", ".join(map(str, self.observations))

    def to_json(self) -> dict[str, Any]:
        def space(item: Space) -> dict[str, Any]:
            return {"kind": type(item).__name__, **dataclasses.asdict(item)}

        entries = [
            {"path": entry.path, "stack_padding": entry.stack_padding, **space(entry.space)}
            for entry in self.observations
        ]
        return {"observations": entries, "action": space(self.action), "masked": self.masked}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        def space(item: dict[str, Any]) -> Space:
            kind = _KINDS[item["kind"]]
            values = [item[field.name] for field in dataclasses.fields(kind)]
            return kind(*(tuple(value) if isinstance(value, list) else value for value in values))

        entries = tuple(
            Entry(tuple(item["path"]), space(item), item.get("stack_padding"))
            for item in data["observations"]
        )
        return cls(entries, space(data["action"]), data["masked"])

    def difference(self, other: EnvSpec) -> str | None:
        """Why an agent made for this spec cannot act in `other`, if it cannot."""

        def essence(entry: Entry) -> object:
            space = entry.space
            choices = (space.sizes, space.starts) if isinstance(space, Choice) else None
            return entry.path, type(space), space.shape, space.stored_dtype, choices

        if list(map(essence, self.observations)) != list(map(essence, other.observations)):
            return (
                f"it observes {self.describe_observations()}, "
                f"and the environment gives {other.describe_observations()}"
            )
        if self.action != other.action:
            return f"it acts in {self.action}, and the environment takes {other.action}"
        if self.masked and not other.masked:
            return "it was trained with action masks, and the environment gives none"
        return None
