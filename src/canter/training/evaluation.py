"""Plays a fixed set of episodes, each to its end, apart from training."""

import contextlib
import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from canter import devices
from canter.envs import info
from canter.envs.environment import Environment, GymnasiumEnvironment, open_environment
from canter.envs.jax_env import JaxBatch
from canter.envs.protocol import UNREPORTED, EpisodeSeeds
from canter.envs.records import EMPTY_MASK
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.policy.policy import Policy
from canter.rows import TimeStep
from canter.spaces import EnvSpec, InfoField
from canter.training.settings import EvaluationSettings, RunSettings

DEFAULT_MAX_STEPS = 30_000
HOST_WIDTH, JAX_WIDTH = 16, 256  # Episodes played at once.
BLOCK_TICKS, BLOCK_BYTES = 64, 2**22  # The most that one compiled call plays.
TYPICAL_LENGTH = 200


@dataclass(frozen=True)
class Evaluation:
    """One entry per episode. Episode k starts alike for every policy, given the same seed."""

    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray | None  # Where `info` has `success` or `is_success`.
    info: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where an episode lacks one.
    against: Evaluation | None = None  # Another policy's, on the same episodes.

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def info_means(self) -> dict[str, float | None]:
        known = {name: values[~np.isnan(values)] for name, values in self.info.items()}
        return {name: float(x.mean()) if len(x) else None for name, x in known.items()}

    @property
    def difference(self) -> float:
        """How much higher the return is than that of `against`, on average."""
        return float(self._differences.mean())

    @property
    def difference_interval(self) -> tuple[float, float] | None:
        """Its 95% confidence interval, by Student's t over the pairs. One episode has none."""
        from scipy.special import stdtrit

        if (count := len(self._differences)) < 2:
            return None
        reach = float(stdtrit(count - 1, 0.975) * self._differences.std(ddof=1) / count**0.5)
        return self.difference - reach, self.difference + reach

    @property
    def _differences(self) -> np.ndarray:
        if self.against is None:
            raise UsageError("This evaluation has nothing to differ from. Pass against=.")
        return self.returns - self.against.returns

    def __str__(self) -> str:
        text = f"return {self.mean_return:.5g} ± {self.returns.std():.3g}"
        text += f", length {self.lengths.mean():.5g}"
        text += "" if self.successes is None else f", success {self.successes.mean():.0%}"
        text += "".join(f", {k} {x:.4g}" for k, x in self.info_means.items() if x is not None)
        return f"{text} over {len(self.returns)} episodes"


def environment_for(policies: Sequence[Policy], source: EnvSource) -> Environment:
    """The environment as these policies saw it. It is refused if they do not fit it."""
    origin = policies[0].origin
    source = source.with_preprocessing(origin.get("env_args", ()))
    environment = open_environment(source, origin.get("observation_keys", ()))
    for policy in policies:
        if reason := policy.spec.difference(environment.spec):
            raise UsageError(
                f"The policy does not fit {source}: {reason}. It was trained on "
                f"{policy.origin['env']}; use that, with the same arguments and wrappers."
            )
    return environment


def fields_to_report(policy: object, settings: EvaluationSettings) -> tuple[InfoField, ...]:
    """Another environment may lack those that were logged in training."""
    if settings.log_info is not None:
        return info.parse_fields(settings.log_info)
    logged = policy.origin.get("log_info", ()) if isinstance(policy, Policy) else ()
    return info.parse_fields(RunSettings.fields()["log_info"].convert(logged), rare=True)


def step_limit(environment: Environment, settings: EvaluationSettings) -> int:
    return settings.max_steps or max(int(environment.episode_limit or 0), DEFAULT_MAX_STEPS)


def conclude(result: Evaluation, cut: int, limit: int, settings: EvaluationSettings) -> Evaluation:
    """Checks an evaluation in which `cut` episodes did not end."""
    if not np.isfinite(result.returns).all():
        raise UsageError(
            "In evaluation, the environment gave a NaN or infinite reward. Correct it."
        )
    if cut and not settings.max_steps:
        warnings.warn(
            f"{cut} of {settings.episodes} evaluation episodes had not ended after {limit:,} "
            "steps, and were cut there. Give the environment a time limit, or evaluate with "
            "--max-steps.",
            stacklevel=5,
        )
    return result


def evaluate_policies(
    policies: Sequence[Policy], source: EnvSource, settings: EvaluationSettings
) -> list[Evaluation]:
    environment = environment_for(policies, source)
    environment.log(fields_to_report(policies[0], settings))
    with contextlib.closing(Evaluator(environment, policies, settings)) as evaluator:
        return [evaluator.play(policy) for policy in policies]


class Evaluator:
    """Environments of its own, as many as suit the `policies` that it will play."""

    def __init__(
        self, environment: Environment, policies: Sequence[Policy], settings: EvaluationSettings
    ) -> None:
        # A simulator may allow only so many copies, or only in some processes: keep to training's.
        on_host = environment.stepper(1).on_host
        widest = min(HOST_WIDTH, policies[0].num_envs) if on_host else JAX_WIDTH
        waves = -(-settings.episodes // widest)
        width = environment.fixed_count or -(-settings.episodes // waves)
        wanted = RunSettings.fields()["env_workers"].convert(policies[0].origin.get("env_workers"))
        wanted = wanted if isinstance(environment, GymnasiumEnvironment) else None
        steps = len(policies) * settings.episodes * TYPICAL_LENGTH
        workers = environment.choose_workers(wanted, width, steps, devices.core_count())
        self._batch = environment.batch(width, EpisodeSeeds(settings.seed, "evaluation"), workers)
        self._spec, self._width, self._settings = environment.spec, width, settings
        self._limit = step_limit(environment, settings)

    def close(self) -> None:
        self._batch.close()

    def _ticks(
        self, policy: Policy, rows: TimeStep, playing: np.ndarray, rng: Any
    ) -> Iterator[tuple[TimeStep, np.ndarray, Any]]:
        """The rows, successes and memory after each action. The caller keeps `playing` current."""
        batch, memory = self._batch, np.zeros((self._width, policy.memory_size), np.float32)
        while not isinstance(batch, JaxBatch):
            observation = _checked(self._spec, rows, playing)
            action, memory = policy.act_on_rows(observation, rows.mask, memory, rng)
            rows, success = batch.advance(action)
            yield rows, success, memory
        size = sum(x.nbytes for x in jax.tree.leaves((rows, memory)))
        count = int(np.clip(BLOCK_BYTES // size, 1, BLOCK_TICKS))
        while True:
            seeds = None if rng is None else rng.integers(2**31, size=count, dtype=np.int32)
            block = batch.play(*policy.as_function, rows, memory, seeds, count)
            leaves, structure = jax.tree.flatten(block)
            for tick in zip(*leaves, strict=True):
                _checked(self._spec, rows, playing)
                rows, success, memory = jax.tree.unflatten(structure, tick)
                yield rows, success, memory

    def play(
        self,
        policy: Policy,
        stop: threading.Event | None = None,
        watch: Callable[[np.ndarray, np.ndarray], None] | None = None,
    ) -> Evaluation:
        """After each action, `watch` gets the open episodes' numbers and their memories."""
        batch, spec, width, limit = self._batch, self._spec, self._width, self._limit
        settings, total = self._settings, self._settings.episodes
        returns, lengths = np.zeros(total + width), np.zeros(total + width, int)
        successes, cut = np.full(total + width, UNREPORTED), 0
        logged = np.tile(info.blank(spec.logged), (total + width, 1))
        rng = None if settings.deterministic else np.random.default_rng(settings.seed)
        for start in range(0, total, width):
            wave = slice(start, start + width)
            first = batch.begin(start, policy.origin["step"])
            playing = np.arange(start, start + width) < total
            ticks = self._ticks(policy, first, playing, rng)
            for rows, success, memory in itertools.islice(ticks, limit):
                if stop and stop.is_set():
                    raise KeyboardInterrupt
                if watch:
                    watch(start + np.flatnonzero(playing), np.asarray(memory)[playing])
                returns[wave] += np.where(playing, rows.reward, 0)
                lengths[wave] += playing
                successes[wave] = np.maximum(
                    successes[wave], np.where(playing, success, UNREPORTED)
                )
                if rows.info is not None:
                    new = np.where(playing[:, None], rows.info, np.nan)
                    logged[wave] = info.fold(spec.logged, logged[wave], new)
                playing &= ~rows.last
                if not playing.any():
                    break
            cut += int(playing.sum())
        succeeded = successes[:total] > 0 if (successes != UNREPORTED).any() else None
        fields = {field.column: logged[:total, k] for k, field in enumerate(spec.logged)}
        result = Evaluation(returns[:total], lengths[:total], succeeded, fields)
        return conclude(result, cut, limit, settings)


def _checked(spec: EnvSpec, rows: TimeStep, playing: np.ndarray) -> tuple[np.ndarray, ...]:
    """The observations, with zeros in place of whatever ended episodes have left."""
    if rows.mask is not None and spec.lacks_action(rows.mask[playing]).any():
        raise UsageError(f"In evaluation, the environment gave {EMPTY_MASK}")
    result = []
    for entry, value in zip(spec.observations, rows.observation, strict=True):
        if (invalid := entry.space.invalid(value)).any():
            if invalid[playing].any():
                raise UsageError(
                    f"In evaluation, {entry.name} was NaN, infinite or outside {entry.space}. "
                    "Correct the environment."
                )
            value = np.where(invalid, 0, value)
        result.append(value)
    return tuple(result)
