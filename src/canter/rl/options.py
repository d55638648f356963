"""Values, returns and terminations of options (Bacon et al., 2017; Harb et al., 2018).

Time is the first axis and options are the last. A row's `stop` tells whether the option that led
there ended on arrival.
"""

import jax
import jax.numpy as jnp

from canter.rl.returns import lambda_returns


def pick(values: jax.Array, option: jax.Array) -> jax.Array:
    """Each row's entry for its option."""
    return jnp.sum(jnp.where(marks(option, values.shape[-1]), values, 0), -1)


def marks(option: jax.Array, count: int) -> jax.Array:
    return jax.nn.one_hot(option, count, dtype=bool)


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
