"""What an agent keeps of its steps, and the batches that it draws from them."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from canter.data import outcomes
from canter.data.priorities import Priorities
from canter.data.replay import Layout, Replay, Rows, take
from canter.rl import actions, values
from canter.rows import Rollout
from canter.spaces import EnvSpec

PRIORITY_FLOOR = 1e-6
WORST_SHARE = 0.9  # Of a window's priority, beside its mean error (Kapturowski et al., 2019).


class Extras(NamedTuple):
    """What acting attaches to a row."""

    memory: jax.Array | None  # As it was before the row.
    value: jax.Array | None  # Of the chosen action. It completes a return that a time limit cut.


class Batch(NamedTuple):
    """Each array is [rows, batch, ...].

    Without memory there is one row of steps, and `observation` has two: before and after. With
    memory it has the burn-in, the window's steps, and the rows that they bootstrap from.
    """

    observation: tuple[jax.Array, ...]
    first: jax.Array | None  # For each observation.
    memory: jax.Array | None  # As acting had it before the earliest observation.
    mask: jax.Array | None
    action: jax.Array
    reward: jax.Array  # Discounted over the n steps.
    discount: jax.Array  # On the value after them.
    steps: jax.Array  # Fewer than n at an ending.
    next_mask: jax.Array | None
    next_action: jax.Array
    real: jax.Array  # A window may hold resets.
    weight: jax.Array  # Of each step in the loss. Without priorities they sum to 1.
    outcome: jax.Array | None  # The Monte Carlo return, or NaN.


def gather(
    table: Rows, spec: EnvSpec, settings: Any, starts: jax.Array, n_step: int, floor: Any = None
) -> tuple[Batch, jax.Array]:
    """A batch from `starts` [batch], and the rows of its steps. Rewards are raised to `floor`."""
    here = table.window(starts, 0, settings.window_length if settings.recurrent else 1)
    later = table.read(table.window(here, 1, n_step + 1))
    rewards = later.reward if floor is None else jnp.maximum(later.reward, floor)
    reward, discount, steps = values.n_step(rewards, later.last, later.terminal, settings.discount)
    there = table.after(here, steps)
    first = memory = None
    if settings.recurrent:
        seen = table.window(starts, -settings.reach[0], settings.reach[1] + 1)
        first, real = table.read(seen).first, ~table.read(here).last
        blank = jnp.zeros((1, len(starts), settings.memory_size), jnp.float32)
        memory = blank if table.extras is None else take(table.extras, seen[:1])
    else:
        seen, real = jnp.concatenate([here, there]), jnp.ones(here.shape, bool)
    batch = Batch(
        observation=table.read(seen).observation,
        first=first,
        memory=memory,
        mask=actions.joint_mask(spec, table.read(here).mask),
        action=take(table.action, here),
        reward=reward,
        discount=discount,
        steps=steps,
        next_mask=actions.joint_mask(spec, table.read(there).mask),
        next_action=take(table.action, there),
        real=real,
        weight=real / jnp.maximum(real.sum(), 1),
        outcome=None,
    )
    return batch, here


class Experience(NamedTuple):
    replay: Replay
    priorities: Priorities | None
    outcomes: jax.Array | None

    @classmethod
    def empty(
        cls, spec: EnvSpec, settings: Any, capacity: int, memory_size: int, with_outcomes: bool
    ) -> Self:
        layout = Layout.of(spec, capacity, settings.num_envs, *settings.reach)
        memory = jnp.zeros(memory_size, jnp.float32) if settings.recurrent else None
        action = jnp.int32(0) if spec.mask_parts else jnp.zeros(spec.action_size, jnp.float32)
        replay = Replay.empty(spec, layout, action, memory)
        return cls(
            replay,
            Priorities.empty(layout.size) if settings.prioritized else None,
            outcomes.unknown_returns(replay) if with_outcomes else None,
        )

    def add(self, spec: EnvSpec, settings: Any, rollout: Rollout, enabled: Any = True) -> Self:
        action = actions.to_number(spec, rollout.action) if spec.mask_parts else rollout.action
        memory, value = rollout.extras[:2]
        replay = self.replay.add(rollout._replace(action=action, extras=memory), enabled)
        priorities, known = self.priorities, self.outcomes
        if priorities:
            priorities = priorities.admit(replay, len(action), enabled)
        if known is not None:
            known = outcomes.fill_returns(known, replay, value, settings.discount, enabled)
        return type(self)(replay, priorities, known)

    def draw(
        self, key: jax.Array, shape: tuple[int, ...], capacity: int | None = None
    ) -> jax.Array:
        """Starts, whose last axis is a batch."""
        bits = jax.random.bits(key, shape, jnp.uint32)
        return (
            self.priorities.draw(bits) if self.priorities else self.replay.uniform(bits, capacity)
        )

    def batch(self, spec: EnvSpec, settings: Any, starts: jax.Array, progress: jax.Array) -> Batch:
        """From `starts` [batch]."""
        batch, here = gather(self.replay, spec, settings, starts, settings.n_step)
        if self.priorities:
            exponent = 1 - (1 - settings.importance_exponent) * (1 - progress)
            importance = self.priorities.importance(starts, exponent)[None]
            batch = batch._replace(weight=batch.weight * importance)
        return batch._replace(outcome=None if self.outcomes is None else take(self.outcomes, here))

    def reprioritize(
        self, settings: Any, starts: jax.Array, errors: jax.Array, real: jax.Array, used: jax.Array
    ) -> Self:
        """`errors` [batches, rows, batch] are those of `starts`. Only some starts were `used`."""
        if not self.priorities:
            return self
        errors = jnp.where(real, errors, 0.0)
        mean = errors.sum(1) / jnp.maximum(real.sum(1), 1)
        error = WORST_SHARE * errors.max(1) + (1 - WORST_SHARE) * mean
        priority = (error + PRIORITY_FLOOR) ** settings.priority_exponent
        return self._replace(priorities=self.priorities.update(starts, priority, used))
