"""The bytes in which Gymnasium environments report a tick: one fixed-size record each.

The same bytes cross from a worker process to the parent, and from there into the compiled loop.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from canter.errors import UsageError
from canter.rows import TimeStep
from canter.spaces import MASK_KEY, EnvSpec

FIRST, LAST, TERMINAL = 1, 2, 4  # Bits of the field `flags`.

EMPTY_MASK = "an action mask that allows nothing. Allow some action, or end the episode there."


def record_dtype(spec: EnvSpec) -> np.dtype[Any]:
    fields: list[tuple[Any, ...]] = [("reward", "float32"), ("flags", "uint8"), ("success", "int8")]
    for index, entry in enumerate(spec.observations):
        fields.append((str(index), entry.space.stored_dtype, entry.space.shape))
    if spec.masked:
        fields.append(("mask", "bool", (spec.mask_size,)))
    if spec.logged:
        fields.append(("info", "float32", (len(spec.logged),)))
    return np.dtype(fields, align=True)


def to_rows(spec: EnvSpec, field: Callable[[str], Any]) -> TimeStep:
    """Rows from records, given a function that reads one field of them."""
    flags = field("flags")
    first, last, terminal = ((flags & bit) != 0 for bit in (FIRST, LAST, TERMINAL))
    observation = tuple(field(str(index)) for index in range(len(spec.observations)))
    mask, info = field("mask") if spec.masked else None, field("info") if spec.logged else None
    return TimeStep(observation, mask, field("reward"), first, last, terminal, info)


def find_mask(observation: Any, info: Any, method: Callable[[], Any] | None = None) -> Any:
    """The action mask from wherever the environment puts it, or None."""
    if isinstance(observation, Mapping) and MASK_KEY in observation:
        return observation[MASK_KEY]
    if MASK_KEY in info:
        return info[MASK_KEY]
    return method() if method else None


def find_masks(observations: Any, info: Any, method: Callable[[], Any] | None = None) -> Any:
    """The same for a batch: a mask per environment, or None."""
    parts = find_mask(observations, {})
    if isinstance(parts, tuple):  # A batch of Tuples is a tuple of batches.
        return list(zip(*parts, strict=True))
    return find_mask(observations, info, method)


def mask_method(env: Any) -> Callable[[], Any] | None:
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


def missing_mask() -> UsageError:
    return UsageError(
        "The environment gives an action mask at some steps and not at others. Give one with "
        "every observation, also from reset()."
    )


def observation_problem(spec: EnvSpec, observation: Any, batched: bool = False) -> str | None:
    """Why an observation cannot be stored faithfully, if it cannot."""
    for entry in spec.observations:
        try:
            value = np.asarray(entry.pick(observation))
        except LookupError, TypeError, ValueError:
            return f"{entry.name} is missing or uneven, and its space is {entry.space}"
        if value.dtype.kind not in "biuf":
            return f"{entry.name} is not made of numbers, and its space is {entry.space}"
        if value.ndim < batched or value.shape[batched:] != entry.space.shape:
            return f"{entry.name} has the shape {value.shape}, and its space is {entry.space}"
        if entry.space.stored_dtype != "float32":
            with np.errstate(invalid="ignore"):
                if (value.astype(entry.space.stored_dtype) != value).any():
                    return f"{entry.name} holds values that its space, {entry.space}, cannot"
    return None


def check_reset(spec: EnvSpec, result: Any) -> None:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise UsageError(
            "The environment's reset() must return (observation, info), where info is a dict."
        )
    _check_observation(spec, result[0], "reset")


def check_step(spec: EnvSpec, result: Any) -> None:
    if not (isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping)):
        raise UsageError(
            "The environment's step() must return (observation, reward, terminated, truncated, "
            "info), where info is a dict. The old single `done` flag is now those two."
        )
    _check_observation(spec, result[0], "step")
    for name, value in zip(("reward", "terminated", "truncated"), result[1:4], strict=True):
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            wanted = "one number" if name == "reward" else "True or False"
            raise UsageError(f"The environment's step() gave {name} = {value!r}. Return {wanted}.")


def _check_observation(spec: EnvSpec, observation: Any, method: str) -> None:
    if problem := observation_problem(spec, observation):
        raise UsageError(
            f"In the environment's {method}(), {problem}. "
            "Make the observation and observation_space agree."
        )
