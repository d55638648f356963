"""Plays an episode, and sets what happened beside what the world model expected."""

import contextlib
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from canter.envs.environment import open_environment
from canter.envs.protocol import EpisodeSeeds
from canter.errors import UsageError
from canter.policy.policy import Policy
from canter.policy.world_model import WorldModel
from canter.reporting.settings import DreamSettings
from canter.rows import TimeStep
from canter.spaces import EnvSpec
from canter.training.config import Config


@dataclass(frozen=True)
class Futures:
    """Each pair holds the real and the imagined values, with an entry per step after `context`."""

    spec: EnvSpec
    context: int
    seen: tuple[np.ndarray, ...]  # For each entry, the context + 1 observations that it was shown.
    observations: tuple[tuple[np.ndarray, np.ndarray], ...]
    rewards: tuple[np.ndarray, np.ndarray]
    continues: tuple[np.ndarray, np.ndarray]


def compare_futures(
    policy: Policy, model: WorldModel, config: Config, settings: DreamSettings
) -> Futures:
    """Real rewards and endings are those that the learner saw, such as clipped ones.

    An episode that ends within the context keeps its last step to be imagined.
    """
    source, limit = config.source, config.reward_limit
    environment = open_environment(source, config.run.observation_keys)
    if config.run.end_on_life_loss:
        environment.end_at_lost_lives()
    if reason := (spec := model.spec).difference(environment.spec):
        raise UsageError(f"The world model does not fit {source}: {reason}. Use the original.")
    width, seeds = environment.fixed_count or 1, EpisodeSeeds(settings.seed, "evaluation")
    memory = np.zeros((width, policy.memory_size), np.float32)
    actions: list[Any] = []
    with contextlib.closing(environment.batch(width, seeds)) as batch:
        rows = [batch.begin(0, policy.origin["step"])]
        while True:
            newest = rows[-1]
            rows[-1] = _first_row(spec, newest, len(actions))
            if len(actions) == settings.context + settings.horizon or newest.last[0]:
                break
            action, memory = policy.act_on_rows(newest.observation, newest.mask, memory, None)
            actions.append(spec.env_action(action)[0])
            rows.append(batch.advance(action)[0])
    real = jax.tree.map(lambda *parts: np.concatenate(parts), *rows)
    context = min(settings.context, len(actions) - 1)
    shown = [spec.nest([x[t] for x in real.observation]) for t in range(context + 1)]
    masks = None if real.mask is None else real.mask[: context + 1]
    belief = model.observe(shown, actions[:context], action_masks=masks)
    dream, later = model.imagine(belief, actions[context:]), slice(context + 1, None)
    imagined = (entry.pick(dream.observations) for entry in spec.observations)
    return Futures(
        spec,
        context,
        tuple(x[: context + 1] for x in real.observation),
        tuple(zip((x[later] for x in real.observation), imagined, strict=True)),
        (real.reward[later].clip(-limit, limit), dream.rewards),
        (~real.terminal[later], dream.continues),
    )


def _first_row(spec: EnvSpec, rows: TimeStep, step: int) -> TimeStep:
    """A copy, since a batch may reuse its arrays."""
    row: TimeStep = jax.tree.map(lambda x: np.array(x[:1]), rows)
    entries = zip(spec.observations, row.observation, strict=True)
    if any(entry.space.invalid(x).any() for entry, x in entries) or not np.isfinite(row.reward[0]):
        raise UsageError(
            f"At step {step}, the environment's observation or reward was NaN, infinite or outside "
            "its space. Correct the environment."
        )
    return row
