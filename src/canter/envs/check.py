"""Looks for the usual mistakes in a user's environment."""

import contextlib
import copy
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from gymnasium.vector import VectorEnv

from canter.envs import probe
from canter.envs.environment import Environment, open_environment
from canter.envs.probe import Moment
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.spaces import UNBOUNDED, Box, EnvSpec

MAX_STEPS, MAX_SECONDS, MAX_BYTES = 5000, 3.0, 2**27
REPEAT_STEPS = 200


@dataclass
class Report:
    """Errors stop training or make it wrong. Warnings are worth a look."""

    name: str
    facts: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    steps_per_second: float | None = None

    @property
    def ok(self) -> bool:
        return not self.errors

    def __str__(self) -> str:
        lines = [self.name, *(f"  {name:<12} {text}" for name, text in self.facts.items())]
        lines += [f"Error: {text}" for text in self.errors]
        lines += [f"Warning: {text}" for text in self.warnings]
        return "\n".join(lines + ["No problems found."] * (not self.errors and not self.warnings))


def check_environment(source: EnvSource, keys: Sequence[str]) -> Report:
    """An exception from the environment's own code passes through, with its traceback."""
    report = Report(str(source))
    try:
        environment = open_environment(source, keys)
        spec = environment.spec
        report.facts["kind"] = environment.kind
        report.facts["observation"] = spec.describe_observations()
        report.facts["action"] = f"{spec.action}{', masked' if spec.masked else ''}"
        with contextlib.closing(source.make_gymnasium(0)) as env:
            if isinstance(env, VectorEnv):
                raise UsageError(
                    "`check` looks at one environment. Pass a function that makes one."
                )
            moments = _record(env, spec, seed=0, steps=MAX_STEPS)
            report.errors += _errors(env, spec, moments)
            report.warnings += _warnings(spec, moments)
            if not report.errors:
                report.warnings += _repeatability(source, env, spec, moments)
        _add_figures(report, environment, moments)
    except UsageError as error:
        report.errors.append(str(error))
    return report


def _record(env: Any, spec: EnvSpec, seed: int, steps: int) -> list[Moment]:
    size = 8 * sum(np.prod(entry.space.shape, dtype=int) for entry in spec.observations)
    deadline, moments = time.perf_counter() + MAX_SECONDS, []
    for moment in itertools.islice(probe.play(env, spec, seed), min(steps, MAX_BYTES // size + 2)):
        moments.append(replace(moment, observation=copy.deepcopy(moment.observation)))
        if len(moments) > 1 and time.perf_counter() > deadline:
            break
    return moments


def _lengths(moments: list[Moment]) -> list[int]:
    starts = [index for index, moment in enumerate(moments) if moment.first]
    return [end - start - 1 for start, end in itertools.pairwise(starts)]


def _errors(env: Any, spec: EnvSpec, moments: list[Moment]) -> Iterator[str]:
    rewards = np.array([np.ravel(moment.reward)[0] for moment in moments], float)
    if not np.isfinite(rewards).all():
        index = int(np.isfinite(rewards).argmin())
        yield f"The reward at step {index} is NaN or infinite. Correct how it is computed."
    for entry in spec.observations:
        values = np.array([entry.pick(moment.observation) for moment in moments])
        if entry.space.invalid(values).any():
            index = int(entry.space.invalid(values).reshape(len(values), -1).any(1).argmax())
            yield (
                f"At step {index}, {entry.name} is NaN, infinite or outside its space, "
                f"{entry.space}. Correct the observation or observation_space."
            )
        elif isinstance(entry.space, Box):
            box = env.observation_space
            for key in entry.path:
                box = box[key]
            excess = np.maximum(box.low - values.astype(float), values.astype(float) - box.high)
            if (outside := excess > 1e-6 * np.maximum(np.abs(values.astype(float)), 1)).any():
                step, *place = np.argwhere(outside)[0].tolist()
                yield (
                    f"At step {step}, {entry.name}{place or ''} is {values[step, *place]}, outside "
                    f"the bounds of its space, {box.low[*place]} to {box.high[*place]}. "
                    "Widen observation_space, or correct the observation."
                )


def _warnings(spec: EnvSpec, moments: list[Moment]) -> Iterator[str]:
    steps, lengths = [moment for moment in moments if not moment.first], _lengths(moments)
    if not any(moment.terminated or moment.truncated for moment in steps):
        yield (
            f"No episode ended in {len(steps):,} random steps. If episodes never end, no return is "
            "logged: add a time limit, such as --env-arg max_episode_steps=1000."
        )
    always_cut = len(lengths) > 2 and min(lengths) == max(lengths) > 1
    if always_cut and all(moment.terminated for moment in steps if moment.truncated):
        yield (
            f"Every episode is terminated after exactly {lengths[0]} steps. If that is a time "
            "limit that the observation does not show, return truncated=True instead."
        )
    if not any(np.any(moment.reward) for moment in steps):
        yield f"Every reward in {len(steps):,} random steps was 0, so nothing can be learned."
    for entry in spec.observations:
        values = [np.asarray(entry.pick(moment.observation)) for moment in moments]
        if all(np.array_equal(value, values[0]) for value in values):
            yield f"{entry.name} never changed. See whether step() updates it."
        given, declared = values[-1].dtype, np.dtype(entry.space.dtype)
        if isinstance(entry.space, Box) and not np.can_cast(given, declared):
            yield (
                f"{entry.name} has the dtype {given}, and its space says {declared}. "
                "Canter converts it, but other tools may not: make the two agree."
            )
    if not all(isinstance(x, bool | np.bool_) for m in steps for x in (m.terminated, m.truncated)):
        yield "terminated or truncated is not a bool. See that step() returns its values in order."
    if any(np.ndim(moment.reward) for moment in steps):
        yield "The reward is an array. Return float(reward), as other tools expect."
    action = spec.action
    if isinstance(action, Box) and max(map(abs, action.low + action.high)) >= UNBOUNDED:
        yield "The actions are unbounded, so exploration starts at a scale of 1. Set real bounds."


def _repeatability(
    source: EnvSource, env: Any, spec: EnvSpec, moments: list[Moment]
) -> Iterator[str]:
    wanted = [probe.digest(spec, moment) for moment in moments[:REPEAT_STEPS]]

    def repeats(*envs: Any) -> bool:
        plays = zip(wanted, *(probe.play(one, spec, 0) for one in envs), strict=False)
        return all(probe.digest(spec, ours) == digest for digest, ours, *_ in plays)

    cost = "Runs will not repeat, and `resume` will start new episodes."
    with contextlib.closing(source.make_gymnasium(0)) as fresh:
        if not repeats(fresh):
            yield (
                f"The same seed and actions gave a different episode. {cost} Call "
                "super().reset(seed=seed), and draw all randomness from self.np_random."
            )
        elif not repeats(env):
            yield (
                f"An episode depends on those before it, despite its seed. {cost} "
                "Set all of the state in reset()."
            )
        elif fresh.unwrapped is not env.unwrapped and not repeats(fresh, env):
            yield (
                "Two copies of the environment affect each other, and Canter steps many side by "
                "side. Keep state on self, and use self.np_random instead of a global generator."
            )
    plays = probe.play(env, spec, 0)
    before, after = next(plays), next(plays)
    for entry in spec.observations:
        a, b = entry.pick(before.observation), entry.pick(after.observation)
        if isinstance(a, np.ndarray) and np.shares_memory(a, b):
            yield (
                f"step() reuses the array of {entry.name}. Canter copies it in time, but other "
                "tools may not: return a copy."
            )


def _add_figures(report: Report, environment: Environment, moments: list[Moment]) -> None:
    if lengths := _lengths(moments):
        ended = moments[: sum(lengths) + len(lengths)]
        mean_return = sum(float(np.ravel(moment.reward)[0]) for moment in ended) / len(lengths)
        report.facts["random play"] = (
            f"return {mean_return:.4g}, length {np.mean(lengths):.4g}, over {len(lengths)} episodes"
        )
    if environment.stepper(1).on_host:
        speed = sum(not m.first for m in moments) / sum(moment.seconds for moment in moments)
        how = "for one copy, with its resets"
    else:
        speed, how = _compiled_speed(environment), "compiled, for 16 copies"
    report.steps_per_second = speed
    report.facts["speed"] = f"{speed:,.0f} steps/s {how}"


def _compiled_speed(environment: Environment, count: int = 16, ticks: int = 500) -> float:
    stepper, spec = environment.stepper(count), environment.spec

    @jax.jit
    def roll(key: jax.Array) -> Any:
        def tick(carry: Any, inputs: Any) -> Any:
            action = np.zeros((count, spec.action_size), spec.action_dtype)
            state, rows = stepper.step(carry[0], carry[1], action, inputs)
            return (state, rows.last), rows.reward

        state, inputs = stepper.prepare(stepper.init(key), 0, key, ticks, np.float32(0))
        return jax.lax.scan(tick, (state, np.ones(count, bool)), inputs)

    key = jax.random.key(0)
    jax.block_until_ready(roll(key))
    start = time.perf_counter()
    jax.block_until_ready(roll(key))
    return count * ticks / (time.perf_counter() - start)
