"""Random splits of a rollout."""

import jax
import jax.numpy as jnp


def shuffled_splits(key: jax.Array, items: int, parts: int, epochs: int) -> jax.Array:
    """Indices [epochs * parts, items / parts]. Each epoch's parts hold every item once.

    Every run of `parts` neighbours is dealt out from a random start, one to each part. That needs
    no sort, which on a CPU costs as much as a gradient step, and it spreads each part evenly over
    the rollout. Items of different runs meet as often as under a full shuffle.
    """
    size = items // parts
    starts = jax.random.bits(key, (epochs, 1, size), jnp.uint32) >> 1
    places = (starts.astype(jnp.int32) % parts + jnp.arange(parts)[None, :, None]) % parts
    return (places + parts * jnp.arange(size)[None, None]).reshape(-1, size)
