"""Reads Gymnasium's spaces into an `EnvSpec`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from canter.envs.reward_from import RewardFrom
from canter.errors import UsageError, suggest
from canter.spaces import Binary, Box, Choice, Entry, EnvSpec, Space

_KINDS = "Box, Discrete, MultiDiscrete or MultiBinary"


def describe(observation_space: Any, action_space: Any, keys: Sequence[str] | None = ()) -> EnvSpec:
    """The spec of an environment without masks. `keys` picks entries of a Dict or Tuple.

    None picks all that an agent could read.
    """
    action = _convert(action_space, whole_bounds=True)
    if action is None:
        raise UsageError(
            f"The action space {action_space} is not supported. Use Gymnasium's {_KINDS}, "
            "if need be through a wrapper (--wrapper) that converts the actions."
        )
    leaves = {".".join(map(str, path)): (path, leaf) for path, leaf in _leaves(observation_space)}
    if keys and "" in leaves:
        raise UsageError(
            f"--observation-keys picks entries of a Dict, but the observation space is "
            f"{observation_space}. Leave the flag out."
        )

    def within(name: str, key: str) -> bool:
        return name == key or name.startswith(f"{key}.")

    for key in keys or ():
        if not any(within(name, key) for name in leaves):
            raise UsageError(
                f"--observation-keys names {key!r}, which the observation lacks. "
                f"{suggest(key, leaves)}"
            )
    entries = []
    for name, (path, leaf) in leaves.items():
        if keys and not any(within(name, key) for key in keys):
            continue
        if space := _convert(leaf):
            entries.append(Entry(path, space))
            continue
        if keys is None and path:
            continue
        usable = [other for other, (_, item) in leaves.items() if _convert(item)]
        where = f"entry {name!r} of the observation" if path else "observation space"
        remedy = (
            f"Pick the others with --observation-keys {' '.join(usable)}"
            if usable
            else f"Use Gymnasium's {_KINDS}, or a Dict or Tuple of those"
        )
        raise UsageError(f"The {where} is {leaf}, which Canter cannot learn from. {remedy}.")
    if not entries:
        raise UsageError("The observation space is empty. Give it at least one entry.")
    return EnvSpec(tuple(entries), action)


def mark_stacks(spec: EnvSpec, env: Any) -> EnvSpec:
    """Notes that observations are stacks of frames, if the wrappers leave no doubt of it."""
    passing = (gymnasium.Wrapper, gymnasium.RewardWrapper, gymnasium.ActionWrapper, RewardFrom)
    passing += (wrappers.TimeLimit, wrappers.RecordEpisodeStatistics, wrappers.OrderEnforcing)  # type: ignore[assignment]
    while all(
        any(getattr(type(env), method) is getattr(kind, method) for kind in passing)
        for method in ("reset", "step")
    ):
        env = env.env
    if type(env) is not wrappers.FrameStackObservation or env.padding_type not in ("zero", "reset"):
        return spec
    # Gymnasium's "zero" is the nearest value inside the space.
    entries = tuple(
        replace(entry, stack_padding=env.padding_type)
        if isinstance(entry.space, Box)
        and (env.padding_type == "reset" or not np.any(entry.pick(env.padding_value)))
        else entry
        for entry in spec.observations
    )
    return replace(spec, observations=entries)


def _leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _leaves(part, (*path, index))
    else:
        yield path, space


def _convert(space: Any, whole_bounds: bool = False) -> Space | None:
    def flat(array: Any) -> tuple[Any, ...]:
        return tuple(np.ravel(array).tolist())

    if not isinstance(space, spaces.Space) or space.shape is None or 0 in space.shape:
        return None
    shape, dtype = tuple(map(int, space.shape)), str(space.dtype)
    if isinstance(space, spaces.Box):
        low, high = (space.low, space.high) if whole_bounds else (space.low.min(), space.high.max())
        return Box(shape, dtype, flat(low.astype(float)), flat(high.astype(float)))
    if isinstance(space, spaces.Discrete):
        return Choice(shape, dtype, flat(space.n), flat(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return Choice(shape, dtype, flat(space.nvec), flat(space.start))
    if isinstance(space, spaces.MultiBinary):
        return Binary(shape, dtype)
    return None
