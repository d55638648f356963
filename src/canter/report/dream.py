"""Plays an episode, and sets what happened beside what the world model expected."""

import contextlib
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from canter.envs.environment import open_environment
from canter.envs.protocol import EpisodeSeeds
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.policy.policy import Policy
from canter.policy.world_model import WorldModel
from canter.report.settings import DreamSettings
from canter.spaces import EnvSpec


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
    policy: Policy, model: WorldModel, source: EnvSource, settings: DreamSettings
) -> Futures:
    """An episode that ends within the context keeps its last step to be imagined."""
    environment = open_environment(source, policy.origin.get("observation_keys", ()))
    if reason := (spec := model.spec).difference(environment.spec):
        raise UsageError(f"The world model does not fit {source}: {reason}. Use the original.")
    memory = np.zeros((1, policy.memory_size), np.float32)
    actions: list[Any] = []
    seeds = EpisodeSeeds(settings.seed, "evaluation")
    with contextlib.closing(environment.batch(1, seeds)) as batch:
        rows = [_own(batch.begin(0))]
        while len(actions) < settings.context + settings.horizon and not rows[-1].last[0]:
            action, memory = policy.act_on_rows(rows[-1].observation, rows[-1].mask, memory, None)
            actions.append(spec.env_action(action)[0])
            rows.append(_own(batch.advance(action)[0]))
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
        (real.reward[later], dream.rewards),
        (~real.terminal[later], dream.continues),
    )


def _own(rows: Any) -> Any:
    """A batch may reuse its arrays."""
    return jax.tree.map(np.array, rows)
