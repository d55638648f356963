"""Distributions over flat actions [..., action_size].

Log-probabilities and entropies are summed over the action's dimensions. Sampling takes its noise
as an argument, so that a whole rollout's can be drawn at once.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.spaces import Binary, Box, Choice, EnvSpec, Space

_FORBIDDEN = -1e30  # Finite, so that probability times log-probability is zero and not NaN.


class Categorical(NamedTuple):
    """One independent choice for each of `sizes`, from their concatenated logits."""

    logits: jax.Array
    sizes: tuple[int, ...]

    def _parts(self, scores: jax.Array) -> list[jax.Array]:
        """[..., dimensions, values] for each group of dimensions that are handled at once."""
        if len(self.sizes) > 1 and len(set(self.sizes)) == 1:
            return [scores.reshape(*scores.shape[:-1], len(self.sizes), -1)]
        return [part[..., None, :] for part in jnp.split(scores, np.cumsum(self.sizes)[:-1], -1)]

    def _best(self, scores: jax.Array) -> jax.Array:
        return jnp.concatenate([jnp.argmax(part, -1) for part in self._parts(scores)], -1)

    def log_probabilities(self) -> jax.Array:
        logs = [jax.nn.log_softmax(part) for part in self._parts(self.logits)]
        return jnp.concatenate([log.reshape(*log.shape[:-2], -1) for log in logs], -1)

    def mode(self) -> jax.Array:
        return self._best(self.logits).astype(jnp.int32)

    def sample(self, noise: jax.Array) -> jax.Array:
        return self._best(self.logits + noise).astype(jnp.int32)

    def log_probability(self, action: jax.Array) -> jax.Array:
        chosen = one_hot(action, self.sizes)
        return jnp.sum(jnp.where(chosen, self.log_probabilities(), 0.0), -1)

    def entropy(self) -> jax.Array:
        logs = self.log_probabilities()
        return -jnp.sum(jnp.exp(logs) * logs, -1)


class Bernoulli(NamedTuple):
    logits: jax.Array

    def mode(self) -> jax.Array:
        return (self.logits > 0).astype(jnp.int32)

    def sample(self, noise: jax.Array) -> jax.Array:
        return (self.logits + noise > 0).astype(jnp.int32)

    def log_probability(self, action: jax.Array) -> jax.Array:
        return jnp.sum(jax.nn.log_sigmoid(jnp.where(action == 1, self.logits, -self.logits)), -1)

    def entropy(self) -> jax.Array:
        on, off = jax.nn.log_sigmoid(self.logits), jax.nn.log_sigmoid(-self.logits)
        return -jnp.sum(jnp.exp(on) * on + jnp.exp(off) * off, -1)


class Gaussian(NamedTuple):
    """Diagonal, without squashing. Both arrays have the action's shape."""

    mean: jax.Array
    log_std: jax.Array

    def mode(self) -> jax.Array:
        return self.mean

    def sample(self, noise: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def log_probability(self, action: jax.Array) -> jax.Array:
        scaled = (action - self.mean) * jnp.exp(-self.log_std)
        return -jnp.sum(0.5 * scaled**2 + self.log_std + 0.5 * math.log(2 * math.pi), -1)

    def entropy(self) -> jax.Array:
        return jnp.sum(self.log_std + 0.5 * math.log(2 * math.pi * math.e), -1)


type Distribution = Categorical | Bernoulli | Gaussian


def one_hot(indices: jax.Array, sizes: tuple[int, ...]) -> jax.Array:
    """Booleans [..., sum(sizes)] from indices [..., len(sizes)]."""
    leading = (None,) * (indices.ndim - 1)
    values = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes])
    if len(sizes) > 1:
        indices = indices[..., np.repeat(np.arange(len(sizes)), sizes)]
    return indices == values[leading]


def output_size(spec: EnvSpec) -> int:
    """How many numbers a network gives `distribution`."""
    return spec.mask_size if isinstance(spec.action, Choice) else spec.action_size


def distribution(
    spec: EnvSpec, outputs: jax.Array, log_std: jax.Array | None, mask: jax.Array | None
) -> Distribution:
    """The distribution for an action space, over allowed actions only."""
    if log_std is not None:
        return Gaussian(outputs, jnp.broadcast_to(log_std, outputs.shape))
    if isinstance(spec.action, Choice):
        logits = outputs if mask is None else jnp.where(mask, outputs, _FORBIDDEN)
        return Categorical(logits, spec.action.sizes)
    if mask is not None:
        may_be_off, may_be_on = mask[..., 0::2], mask[..., 1::2]
        outputs = jnp.where(may_be_on, jnp.where(may_be_off, outputs, -_FORBIDDEN), _FORBIDDEN)
    return Bernoulli(outputs)


def draw_noise(spec: EnvSpec, key: jax.Array, batch_shape: tuple[int, ...]) -> jax.Array:
    """What `sample` takes."""
    shape = (*batch_shape, output_size(spec))
    if isinstance(spec.action, Box):
        return jax.random.normal(key, shape, jnp.float32)
    draw = jax.random.logistic if isinstance(spec.action, Binary) else jax.random.gumbel
    return draw(key, shape, jnp.float32)


def describe(choices: Distribution, space: Space) -> dict[str, jax.Array]:
    """What a person would ask of it. A Gaussian's figures are in the environment's units."""
    if isinstance(choices, Gaussian):
        assert isinstance(space, Box)
        return {"action_std": jnp.exp(choices.log_std) * space.radius[None]}
    if isinstance(choices, Bernoulli):
        return {"action_probabilities": jax.nn.sigmoid(choices.logits)}
    return {"action_probabilities": jnp.exp(choices.log_probabilities())}
