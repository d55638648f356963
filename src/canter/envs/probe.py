"""A short trial of one Gymnasium environment: its masks, its speed and how it behaves."""

import re
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from canter.envs import records
from canter.errors import UsageError
from canter.spaces import Box, EnvSpec

MIN_STEPS, MAX_STEPS, MAX_SECONDS = 3, 64, 0.1


@dataclass(frozen=True)
class Trial:
    spec: EnvSpec
    steps: int
    step_seconds: float
    mostly_waits: bool  # Steps take time but little processor, as with a remote simulator.
    fingerprint: int  # Equal for environments that behaved alike.
    has_lives: bool


@dataclass(frozen=True)
class Moment:
    """What one call of `reset` or `step` gave, and the time that it took."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    mask: np.ndarray | None
    first: bool
    seconds: float
    info: Any


def reset(env: Any, spec: EnvSpec, seed: int) -> tuple[Any, Any]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if not re.search("unexpected keyword argument '(seed|options)'", str(error)):
            raise
        raise UsageError(
            f"The environment's {error}. Define reset(self, *, seed=None, options=None), and "
            "call super().reset(seed=seed) in it."
        ) from None
    records.check_reset(spec, result)
    return result


def random_action(spec: EnvSpec, mask: np.ndarray | None, rng: np.random.Generator) -> Any:
    """An allowed action, as the environment accepts it."""
    if isinstance(spec.action, Box):
        return spec.env_action(rng.uniform(-1, 1, (1, spec.action_size)))[0]
    scores = rng.random(spec.mask_size) + (0 if mask is None else mask)
    parts = np.split(scores, np.cumsum(spec.mask_parts)[:-1])
    return spec.env_action(np.array([[part.argmax() for part in parts]]))[0]


def play(env: Any, spec: EnvSpec, seed: int) -> Iterator[Moment]:
    """Random play without end, with every result checked. Episode k has the seed `seed + k`."""
    rng = np.random.default_rng(seed)
    method = records.mask_method(env)
    ended, masked, mask = True, None, None
    while True:
        action = None if ended else random_action(spec, mask, rng)
        first, start = ended, time.perf_counter()
        if first:
            observation, info = reset(env, spec, seed)
            result, seed = (observation, 0.0, False, False, info), seed + 1
        else:
            result = env.step(action)
        seconds = time.perf_counter() - start
        records.check_step(spec, result)
        observation, reward, terminated, truncated, info = result
        ended, mask = bool(terminated or truncated), None
        if spec.mask_parts and not ended:
            found = records.find_mask(observation, info, method)
            if masked == (found is None):
                raise records.missing_mask()
            masked, mask = found is not None, None if found is None else spec.flat_mask(found)
            if mask is not None and spec.lacks_action(mask):
                raise UsageError(f"The environment gave {records.EMPTY_MASK}")
        yield Moment(observation, reward, terminated, truncated, mask, first, seconds, info)


def digest(spec: EnvSpec, moment: Moment) -> int:
    parts = [entry.pick(moment.observation) for entry in spec.observations]
    parts += [moment.reward, moment.terminated, moment.truncated]
    return zlib.crc32(b"".join(np.asarray(part, float).tobytes() for part in parts))


def try_out(env: Any, spec: EnvSpec, steps: int | None = None) -> Trial:
    """Plays for a moment, or for exactly `steps`."""
    durations: list[float] = []
    digests: list[int] = []
    start, processor_start = time.perf_counter(), time.thread_time()
    for moment in play(env, spec, seed=0):
        if not digests:
            spec = replace(spec, masked=moment.mask is not None)
        digests.append(digest(spec, moment))
        if not moment.first:
            durations.append(moment.seconds)
        elapsed = time.perf_counter() - start
        out_of_time = steps is None and len(durations) >= MIN_STEPS and elapsed > MAX_SECONDS
        if out_of_time or len(durations) == (steps or MAX_STEPS):
            break
    seconds = float(np.median(durations))
    waits = seconds > 2e-4 and time.thread_time() - processor_start < 0.25 * elapsed
    return Trial(spec, len(durations), seconds, waits, hash(tuple(digests)), "lives" in moment.info)
