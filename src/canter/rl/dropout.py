"""Inverted dropout, with a mask for each row."""

import jax
import jax.numpy as jnp


def drop(x: jax.Array, rate: jax.Array | float, seed: jax.Array | None) -> jax.Array:
    """`seed` is a random uint32, or None for no dropout.

    The mask is a hash of each number's place, with MurmurHash3's constants. On a CPU, JAX's own
    generator would take longer than the layers do.
    """
    if seed is None:
        return x
    bits = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape) * jnp.uint32(0x9E3779B9) + seed
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    kept = (bits >> 8).astype(jnp.int32) >= jnp.int32(rate * 2**24)
    return jnp.where(kept, x * (1 / (1 - rate)), 0.0)
