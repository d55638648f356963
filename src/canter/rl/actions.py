"""Numbers every combination of a discrete action's parts, so that each can have a value."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from canter.spaces import EnvSpec


def count(spec: EnvSpec) -> int:
    return math.prod(spec.mask_parts)


def _parts(spec: EnvSpec) -> np.ndarray:
    """[combinations, parts]"""
    return np.indices(spec.mask_parts, np.int32).reshape(len(spec.mask_parts), -1).T


def to_parts(spec: EnvSpec, number: jax.Array) -> jax.Array:
    return number[..., None] if spec.action_size == 1 else jnp.asarray(_parts(spec))[number]


def to_number(spec: EnvSpec, action: jax.Array) -> jax.Array:
    parts = tuple(jnp.moveaxis(action, -1, 0))
    return jnp.ravel_multi_index(parts, spec.mask_parts, mode="clip").astype(jnp.int32)


def joint_mask(spec: EnvSpec, mask: jax.Array | None) -> jax.Array | None:
    if mask is None or spec.action_size == 1:
        return mask
    offsets = np.cumsum(spec.mask_parts) - spec.mask_parts
    return mask[..., _parts(spec) + offsets].all(-1)
