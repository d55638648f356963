"""Losses, per row. The caller weighs and averages them."""

import jax
import jax.numpy as jnp


def clipped_surrogate(ratio: jax.Array, advantage: jax.Array, clip: jax.Array | float) -> jax.Array:
    """PPO's policy loss (Schulman et al., 2017, equation 7)."""
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def policy_gradient(log_probability: jax.Array, advantage: jax.Array) -> jax.Array:
    return -log_probability * jax.lax.stop_gradient(advantage)


def squared_error(value: jax.Array, target: jax.Array) -> jax.Array:
    return (value - target) ** 2


def clipped_squared_error(
    value: jax.Array, old_value: jax.Array, target: jax.Array, clip: jax.Array | float
) -> jax.Array:
    """Gives no credit for moving further than `clip` from the old value."""
    held = old_value + jnp.clip(value - old_value, -clip, clip)
    return jnp.maximum(squared_error(value, target), squared_error(held, target))


def kl_estimate(log_ratio: jax.Array) -> jax.Array:
    """An unbiased, non-negative estimate of KL(old, new) from samples of the old policy."""
    return jnp.exp(log_ratio) - 1 - log_ratio


@jax.custom_jvp
def bernoulli_loss(logits: jax.Array, target: jax.Array) -> jax.Array:
    """The cross-entropy. The target has no gradient."""
    return jnp.maximum(logits, 0) - target * logits + jnp.log(1 + jnp.exp(-jnp.abs(logits)))


bernoulli_loss.defjvps(
    lambda step, _, logits, target: step * (jax.nn.sigmoid(logits) - target), None
)
