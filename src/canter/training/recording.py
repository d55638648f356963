"""Plays episodes through Gymnasium's API, and keeps all that the environment gave."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from canter.demos.writing import Episode, write_episodes
from canter.envs import records
from canter.envs.environment import Environment
from canter.envs.protocol import EpisodeSeeds
from canter.errors import UsageError
from canter.policy.inputs import one_action
from canter.policy.policy import Policy
from canter.spaces import MASK_KEY, EnvSpec
from canter.training.evaluation import DEFAULT_MAX_STEPS
from canter.training.settings import EvaluationSettings

RANDOM = "random"
Player = Callable[[Any, Any, Any], tuple[Any, Any]]  # Observation, memory, mask to action, memory.


@dataclass(frozen=True)
class Recording:
    path: Path
    returns: np.ndarray  # This and the next have an entry per episode.
    lengths: np.ndarray


def _numeric(space: Any) -> Any:
    """The space without a Dict's entries of other kinds, such as text."""
    if not isinstance(space, spaces.Dict):
        return space
    kept = (spaces.Dict, spaces.Tuple)
    return spaces.Dict(
        {k: _numeric(x) for k, x in space.items() if isinstance(x, kept) or x.shape is not None}
    )


def _copy(space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _copy(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_copy, space.spaces, value))
    return np.array(value)


def _player(policy: Any, spec: EnvSpec, space: Any, settings: EvaluationSettings) -> Player:
    if isinstance(policy, Policy):
        policy = copy.copy(policy)
        policy.seed(settings.seed)
        return lambda observation, memory, mask: policy.act(
            observation, memory, action_mask=mask, deterministic=settings.deterministic
        )
    if policy == RANDOM:
        space.seed(settings.seed)
        rng, edges = np.random.default_rng(settings.seed), np.cumsum(spec.mask_parts)[:-1]

        def legal(mask: np.ndarray) -> Any:
            parts = [rng.choice(np.flatnonzero(part)) for part in np.split(mask, edges)]
            return spec.env_action(np.array(parts))

        return lambda _, memory, mask: (space.sample() if mask is None else legal(mask), memory)
    takes_mask = spec.masked and len(inspect.signature(policy).parameters) > 1

    def own(observation: Any, memory: Any, mask: Any) -> tuple[Any, Any]:
        action = policy(observation, mask) if takes_mask else policy(observation)
        one_action(spec, action)  # Checks it.
        return action, memory

    return own


def _play(env: Any, spec: EnvSpec, player: Player, seed: int, limit: int) -> Episode:
    space, method = _numeric(env.observation_space), records.mask_method(env)
    (observation, info), memory, over = env.reset(seed=seed), None, False
    seen: list[Any] = []
    steps: list[Any] = []
    while True:
        mask = None
        if spec.masked:
            found = (
                np.ones(spec.mask_size) if over else records.find_mask(observation, info, method)
            )
            mask = spec.flat_mask(found).copy()
        seen.append((_copy(space, observation), {MASK_KEY: mask} if spec.masked else {}))
        if over:
            break
        action, memory = player(observation, memory, mask)
        action = np.array(action, spec.action.dtype).reshape(spec.action.shape)
        observation, reward, ended, cut, info = result = env.step(action.copy()[()])
        records.check_step(spec, result)
        cut = bool(cut) or (len(steps) + 1 >= limit and not ended)
        steps.append((action, np.float64(reward).item(), bool(ended), cut))
        over = bool(ended) or cut
    observations, infos = jax.tree.map(lambda *x: np.stack(x), *seen)
    names = ("actions", "rewards", "terminations", "truncations")
    columns = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
    return {"observations": observations, "infos": infos, "seed": seed, **columns}


def record_episodes(
    policy: Any, environment: Environment, settings: EvaluationSettings, out: Path
) -> Recording:
    """`policy` is a `Policy`, `RANDOM` or a function."""
    step = policy.origin["step"] if isinstance(policy, Policy) else 0
    with contextlib.closing(environment.source.make_gymnasium(step)) as env:
        if isinstance(env, VectorEnv):
            raise UsageError("`record` plays one environment. Pass a function that makes one.")
        spec, seeds = environment.spec, EpisodeSeeds(settings.seed, "evaluation")
        player = _player(policy, spec, copy.deepcopy(env.action_space), settings)
        limit = settings.max_steps or max(environment.episode_limit or 0, DEFAULT_MAX_STEPS)
        returns, lengths = [], []

        def episodes() -> Iterator[Episode]:
            for number in range(settings.episodes):
                episode = _play(env, spec, player, seeds(number), limit)
                returns.append(episode["rewards"].sum())
                lengths.append(len(episode["rewards"]))
                yield episode

        write_episodes(out, episodes(), (_numeric(env.observation_space), env.action_space))
    return Recording(out, np.array(returns), np.array(lengths))
