"""Values, returns and terminations of options (Bacon et al., 2017; Harb et al., 2018).

Time is the first axis and options are the last. A row's `stop` tells whether the option that led
there ended on arrival.
"""

import jax
import jax.numpy as jnp

from canter.rl.returns import lambda_returns


def pick(values: jax.Array, option: jax.Array) -> jax.Array:
    """Each row's entry for its option."""
    return pick_each(values, option, values.shape[-1])[..., 0]


def pick_each(values: jax.Array, option: jax.Array, count: int) -> jax.Array:
    """Each row's entries for its option, from groups of `count` that lie end to end."""
    # As in a tower, the rows are the last axis, which saves a transposition.
    groups = values.reshape(option.size, -1).T.reshape(-1, count, option.size)
    own = jnp.arange(count)[None, :, None] == option.reshape(1, 1, -1)
    return jnp.where(own, groups, 0).sum(1).T.reshape(*option.shape, -1)


def choose(values: jax.Array, uniform: jax.Array, epsilon: jax.Array | float) -> jax.Array:
    """Epsilon-greedy for `values` [N, options], with ties split evenly, from one number a row."""
    count, best = values.shape[1], (values >= values.max(1, keepdims=True)).T
    chances = epsilon / count + (1 - epsilon) * best / best.sum(0, keepdims=True)
    below = jnp.sum(jnp.tri(count - 1, count)[..., None] * chances[None], 1)
    return jnp.sum(below <= uniform[None], 0, dtype=jnp.int32)


def value_of_choosing(values: jax.Array, epsilon: jax.Array | float) -> jax.Array:
    """The value of a state where an option is yet to be chosen, epsilon-greedily."""
    return (1 - epsilon) * values.max(-1) + epsilon * values.mean(-1)


def close_segments(
    length: jax.Array, stop: jax.Array, fresh: jax.Array, shortest: jax.Array, longest: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The open segments' lengths after these rows, and whether one closes on arrival at each.

    `length` holds the steps of the open segments at the first row. `fresh` rows follow an ending.
    """

    def arrive(length: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        closes = row[1] | (length >= jnp.where(row[0], jnp.minimum(shortest, longest), longest))
        return jnp.where(closes, 1, length + 1), closes

    return jax.lax.scan(arrive, length, (stop, fresh))


def segment_returns(
    rewards: jax.Array,
    terminal: jax.Array,
    stop: jax.Array,
    closes: jax.Array,
    staying: jax.Array,
    choosing: jax.Array,
    cost: jax.Array | float,
    discount: jax.Array | float,
    trace_decay: jax.Array | float,
) -> jax.Array:
    """Returns for T steps, less the cost of each stop. Each array describes where a step arrived.

    `staying` is the value of the same option there, and `choosing` that of a new choice. A `stop`
    between 0 and 1 is a chance, and gives the expected return. The last step always bootstraps.
    """
    onward = stop * choosing + (1 - stop) * staying
    return lambda_returns(
        jnp.concatenate([onward[:1], onward]),
        rewards - jnp.where(terminal, 0.0, cost * stop),
        jnp.where(terminal, 0.0, discount),
        jnp.where(closes, 0.0, trace_decay),
    )
