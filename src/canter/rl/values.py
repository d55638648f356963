"""Targets and losses for action values. Actions are on the last axis unless atoms follow them."""

import jax
import jax.numpy as jnp

LOWEST = -1e30  # Finite, so that a probability of zero times it is zero.


def allowed(values: jax.Array, mask: jax.Array | None) -> jax.Array:
    return values if mask is None else jnp.where(mask, values, LOWEST)


def epsilon_greedy(
    values: jax.Array, mask: jax.Array | None, noise: jax.Array, epsilon: jax.Array
) -> jax.Array:
    """Splits ties evenly. `noise` is uniform: a number for each action, and one for the coin."""
    values = allowed(values, mask)
    best = values >= values.max(-1, keepdims=True)
    candidates = jnp.where(noise[..., -1:] < epsilon, True if mask is None else mask, best)
    if mask is not None:
        candidates |= mask & ~candidates.any(-1, keepdims=True)  # Values that are NaN.
    return jnp.argmax(jnp.where(candidates, noise[..., :-1], -1.0), -1).astype(jnp.int32)


def n_step(
    reward: jax.Array, last: jax.Array, terminal: jax.Array, discount: jax.Array | float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """From the n rows [n, ...] after a step: their return, the discount after it, and its steps.

    It stops short at an ending. After a time limit, it bootstraps from the final row.
    """
    total, onward = jnp.zeros_like(reward[0]), jnp.ones_like(reward[0])
    steps, goes_on = jnp.zeros(total.shape, jnp.int32), jnp.ones(total.shape, bool)
    for k in range(len(reward)):
        total += jnp.where(goes_on, onward * reward[k], 0.0)
        onward = jnp.where(goes_on, jnp.where(terminal[k], 0.0, onward * discount), onward)
        steps += goes_on
        goes_on &= ~(last[k] | terminal[k])
    return total, onward, steps


def duel(value: jax.Array, advantages: jax.Array) -> jax.Array:
    """[..., 1, atoms] and [..., actions, atoms] (Wang et al., 2016, equation 9)."""
    return value + advantages - advantages.mean(-2, keepdims=True)


def soft_policy(
    values: jax.Array, mask: jax.Array | None, temperature: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The softmax policy, and the temperature times its logarithm (Vieillard et al., 2020)."""
    gaps = values - allowed(values, mask).max(-1, keepdims=True)
    logs = jax.nn.log_softmax(allowed(gaps / temperature, mask))
    return jnp.exp(logs), temperature * logs


def huber(error: jax.Array, threshold: jax.Array | float) -> jax.Array:
    inner = jnp.minimum(jnp.abs(error), threshold)
    return inner * (jnp.abs(error) - 0.5 * inner)


def quantile_loss(
    quantiles: jax.Array, samples: jax.Array, threshold: jax.Array | float
) -> jax.Array:
    """Quantile regression with Huber's loss (Dabney et al., 2018, equation 10)."""
    count = quantiles.shape[-1]
    errors = samples[..., None, :] - quantiles[..., None]
    levels = jnp.broadcast_to(((jnp.arange(count) + 0.5) / count)[:, None], errors.shape)
    return (jnp.where(errors < 0, 1 - levels, levels) * huber(errors, threshold)).mean(-1).sum(-1)


def project(probabilities: jax.Array, atoms: jax.Array, support: jax.Array) -> jax.Array:
    """Shares each atom's mass between its neighbours (Bellemare et al., 2017, equation 7)."""
    places = (jnp.clip(atoms, support[0], support[-1]) - support[0]) / (support[1] - support[0])
    grid = jnp.arange(len(support)).reshape(*(1,) * (atoms.ndim - 1), -1, 1)
    nearness = jnp.maximum(1 - jnp.abs(places[..., None, :] - grid), 0)
    return (nearness * probabilities[..., None, :]).sum(-1)
