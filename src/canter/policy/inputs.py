"""Checks what a user passes to a policy or a world model, and puts it in the agent's form."""

import contextlib
from typing import Any

import numpy as np

from canter.envs.records import observation_problem
from canter.errors import UsageError
from canter.spaces import Box, EnvSpec


def one_row(spec: EnvSpec, observation: Any, reader: str) -> list[np.ndarray]:
    if problem := observation_problem(spec, observation):
        raise UsageError(
            f"This {reader} cannot read the observation: {problem}. "
            "Pass one observation, as the environment that it was trained on gives it."
        )
    return [np.asarray(entry.pick(observation))[None] for entry in spec.observations]


def checked_rows(
    spec: EnvSpec, entries: list[np.ndarray], masks: Any
) -> tuple[tuple[np.ndarray, ...], np.ndarray | None]:
    """A batch's observation and, if `masks` are given, its mask."""
    observation = []
    for entry, value in zip(spec.observations, entries, strict=True):
        observation.append(value.astype(entry.space.stored_dtype))
        if entry.space.invalid(observation[-1]).any():
            raise UsageError(f"{entry.name} is NaN, infinite or outside {entry.space}. Correct it.")
    if masks is None or not spec.mask_parts:
        return tuple(observation), None
    return tuple(observation), np.stack([spec.flat_mask(one) for one in masks])


def one_action(spec: EnvSpec, action: Any) -> np.ndarray:
    """[1, action_size], from an action as the environment accepts it."""
    space, sizes = spec.action, np.array(spec.mask_parts)
    with contextlib.suppress(TypeError, ValueError):
        value = np.asarray(action, np.float64).reshape(1, spec.action_size)
        flat = space.encode(value)
        listed = isinstance(space, Box) or ((flat % 1 == 0) & (flat >= 0) & (flat < sizes)).all()
        if listed and np.isfinite(value).all():
            return flat.astype(spec.action_dtype)
    raise UsageError(f"{action!r} is not an action of {space}. Pass what the environment accepts.")
