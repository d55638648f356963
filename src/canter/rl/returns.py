"""Advantages and returns over rollouts. Time is the first axis."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from canter.rl.moments import CLIP, Moments, over


def _sums_to_go(terms: jax.Array, decays: jax.Array, final: jax.Array) -> jax.Array:
    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = step[0] + step[1] * later
        return total, total

    return jax.lax.scan(back, final, (terms, decays), reverse=True)[1]


def lambda_returns(
    values: jax.Array, rewards: jax.Array, discounts: jax.Array, trace_decay: jax.Array | float
) -> jax.Array:
    """For the T transitions between T + 1 `values`, each with its reward and its discount."""
    terms = rewards + discounts * (1 - trace_decay) * values[1:]
    return _sums_to_go(terms, discounts * trace_decay, values[-1])


def generalized_advantages(
    values: jax.Array,
    rewards: jax.Array,
    last: jax.Array,
    terminal: jax.Array,
    discount: jax.Array | float,
    trace_decay: jax.Array | float,
) -> jax.Array:
    """GAE (Schulman et al., 2016) for the T transitions between T + 1 rows.

    Every argument has an entry per row, with the reward received on arriving there. A time limit
    bootstraps from its final row's value. The transition from a last row, a reset, gets zero,
    which is also what stops a trace from crossing episodes.
    """
    real = ~last[:-1]
    onward = jnp.where(terminal[1:], 0.0, discount)
    errors = jnp.where(real, rewards[1:] + onward * values[1:] - values[:-1], 0.0)
    decays = jnp.where(real, onward * trace_decay, 0.0)
    return _sums_to_go(errors, decays, jnp.zeros_like(errors[0]))


class RewardScaler(NamedTuple):
    """Divides rewards by the running deviation of their discounted sum, without centring."""

    sums: jax.Array  # [N]
    moments: Moments

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls(jnp.zeros(count, jnp.float32), Moments.empty())

    def update(self, rewards: jax.Array, first: jax.Array, discount: jax.Array | float) -> Self:
        """Adds new rows [T, N]."""

        def forward(
            sums: jax.Array, row: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            sums = jnp.where(row[1], 0.0, discount * sums + row[0])
            return sums, sums

        latest, sums = jax.lax.scan(forward, self.sums, (rewards, first))
        return type(self)(latest, self.moments.update(sums, ~first))

    def scale(self, rewards: jax.Array) -> jax.Array:
        return jnp.clip(over(rewards, self.moments.deviation), -CLIP, CLIP)
