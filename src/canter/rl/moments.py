"""Weighted and running statistics. Weights keep reset rows out of them."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

CLIP = 10.0


def over(values: jax.Array, number: jax.Array) -> jax.Array:
    """Division by one number. XLA makes this rewrite itself, but not alike on one lane and two."""
    return values * (1 / number)


def weighted_mean(values: jax.Array, weights: jax.Array) -> jax.Array:
    """The mean of the values whose weight is 1, or zero if there are none."""
    return jnp.sum(values * weights) / jnp.maximum(jnp.sum(weights), 1)


def standardize(values: jax.Array, weights: jax.Array) -> jax.Array:
    """Zero mean and unit sample deviation. A single value is left as it is."""
    count = jnp.sum(weights)
    centred = values - weighted_mean(values, weights)
    deviation = jnp.sqrt(jnp.sum(centred**2 * weights) / jnp.maximum(count - 1, 1))
    return jnp.where(count > 1, over(centred, deviation + 1e-5), values)


def explained_variance(estimates: jax.Array, targets: jax.Array, weights: jax.Array) -> jax.Array:
    """1 for perfect estimates, 0 for a constant, and 0 where the targets do not vary."""

    def variance(values: jax.Array) -> jax.Array:
        return weighted_mean((values - weighted_mean(values, weights)) ** 2, weights)

    total = variance(targets)
    return jnp.where(total > 1e-12, 1 - variance(targets - estimates) / total, 0.0)


class Moments(NamedTuple):
    """The mean and variance of everything seen so far."""

    samples: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros((), jnp.float32), *jnp.zeros((2, *shape), jnp.float32))

    def update(self, values: jax.Array, weights: jax.Array) -> Self:
        """Adds `values` [..., *shape], given `weights` over their first axes (Chan et al.)."""
        axes = tuple(range(values.ndim - self.mean.ndim))
        weights = jnp.broadcast_to(
            weights.reshape(weights.shape + (1,) * (len(axes) - weights.ndim)),
            values.shape[: len(axes)],
        )
        values = values.reshape(-1, *self.mean.shape).astype(jnp.float32)
        weights = weights.reshape(-1, *(1,) * self.mean.ndim).astype(jnp.float32)
        added = jnp.sum(weights)
        # Offsets from a real sample keep float32 exact for constants and precise far from zero.
        origin = jnp.where(self.samples > 0, self.mean, values[jnp.argmax(weights)])
        offsets = values - origin[None]
        shift = over(jnp.sum(offsets * weights, 0), jnp.maximum(added, 1))
        spread = over(jnp.sum((offsets - shift[None]) ** 2 * weights, 0), jnp.maximum(added, 1))
        share = added / jnp.maximum(self.samples + added, 1)
        variance = (1 - share) * (self.variance + share * shift**2) + share * spread
        return type(self)(self.samples + added, origin + share * shift, variance)

    @property
    def deviation(self) -> jax.Array:
        """Never zero. The floor is relative, so that data of any scale is treated alike."""
        return jnp.sqrt(self.variance) + 2e-7 * jnp.abs(self.mean) + 1e-18

    def normalize(self, values: jax.Array) -> jax.Array:
        leading = (None,) * (values.ndim - self.mean.ndim)
        scaled = (values - self.mean[leading]) * (1 / self.deviation)[leading]
        return jnp.clip(scaled, -CLIP, CLIP)

    def denormalize(self, values: jax.Array) -> jax.Array:
        leading = (None,) * (values.ndim - self.mean.ndim)
        return values * self.deviation[leading] + self.mean[leading]


def observe_rewards(rewards: Moments | None, new: jax.Array, real: jax.Array) -> Moments | None:
    """Only those that are not zero count, so that sparseness cannot move the unit."""
    return rewards and rewards.update(new, real & (new != 0))


def reward_unit(rewards: Moments | None) -> jax.Array:
    """Their root mean square, or 1 if there are none."""
    if not rewards:
        return jnp.float32(1)
    size = jnp.hypot(rewards.mean, jnp.sqrt(rewards.variance))
    return jnp.where(size > 0, size, 1.0)
