"""Factors that fall over a run's budget."""

import jax
import jax.numpy as jnp


def factor(schedule: str, progress: jax.Array) -> jax.Array | float:
    """1 at `progress` 0. Unless constant, 0 at `progress` 1."""
    if schedule == "linear":
        return 1 - progress
    return 0.5 + 0.5 * jnp.cos(jnp.pi * progress) if schedule == "cosine" else 1.0
