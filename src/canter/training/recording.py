"""Keeps all that the environment gave in a player's episodes."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from canter.demos.writing import Episode, write_episodes
from canter.envs.environment import Environment
from canter.spaces import MASK_KEY
from canter.training.playing import Game
from canter.training.settings import EvaluationSettings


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
        return tuple(map(_copy, space.spaces, value, strict=True))
    return np.array(value)


def _episode(game: Game, number: int) -> Episode:
    space, seen, steps = _numeric(game.env.observation_space), [], []
    for moment in game.episode(number):
        masks = {} if moment.mask is None else {MASK_KEY: moment.mask}
        seen.append((_copy(space, moment.observation), masks))
        steps.append((moment.action, moment.reward, moment.terminated, moment.truncated))
    observations, infos = jax.tree.map(lambda *x: np.stack(x), *seen)
    names = ("actions", "rewards", "terminations", "truncations")
    columns = dict(zip(names, map(np.array, zip(*steps[1:], strict=True)), strict=True))
    return {"observations": observations, "infos": infos, "seed": game.seeds(number), **columns}


def record_episodes(
    policy: Any, environment: Environment, settings: EvaluationSettings, out: Path
) -> Recording:
    """If an episode fails or is interrupted, those before it are still written."""
    returns, lengths, failures = [], [], []
    with contextlib.closing(Game(policy, environment, settings)) as game:

        def episodes() -> Iterator[Episode]:
            for number in range(settings.episodes):
                try:
                    episode = _episode(game, number)
                except (Exception, KeyboardInterrupt) as error:
                    if not number:
                        raise
                    failures.append(error)
                    return
                returns.append(episode["rewards"].sum())
                lengths.append(len(episode["rewards"]))
                yield episode

        env = game.env
        write_episodes(out, episodes(), (_numeric(env.observation_space), env.action_space))
    if failures:
        warnings.warn(f"{out} holds the {len(returns):,} episodes that had ended.", stacklevel=3)
        raise failures[0]
    return Recording(out, np.array(returns), np.array(lengths))
