"""Checks what a user passes to a policy or a world model, and puts it in the agent's form."""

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
    space, value = spec.action, np.asarray(action)
    if value.dtype.kind in "biuf" and value.size == spec.action_size and np.isfinite(value).all():
        flat = space.encode(value.reshape(1, -1).astype(np.float64))
        sizes = np.array(spec.mask_parts)
        if isinstance(space, Box) or ((flat % 1 == 0) & (flat >= 0) & (flat < sizes)).all():
            return flat.astype(spec.action_dtype)
    raise UsageError(f"{action!r} is not an action of {space}. Pass what the environment accepts.")
