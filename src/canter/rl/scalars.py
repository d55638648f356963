"""Ways for a network's `outputs` [..., size] to predict one number, such as a reward."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from canter.rl.distributions import Gaussian


def symlog(x: jax.Array) -> jax.Array:
    return jnp.sign(x) * jnp.log1p(jnp.abs(x))


def symexp(x: jax.Array) -> jax.Array:
    return jnp.sign(x) * jnp.expm1(jnp.abs(x))


@dataclass(frozen=True)
class Point:
    size = 1

    def mean(self, outputs: jax.Array) -> jax.Array:
        return outputs[..., 0]

    def loss(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        return 0.5 * (self.mean(outputs) - target) ** 2


@dataclass(frozen=True)
class Normal:
    """The deviation is 1 or, given a floor, learned."""

    min_std: float | None = None

    @property
    def size(self) -> int:
        return 1 if self.min_std is None else 2

    def mean(self, outputs: jax.Array) -> jax.Array:
        return outputs[..., 0]

    def loss(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        mean = outputs[..., :1]
        log_std = jnp.zeros_like(mean)
        if self.min_std is not None:
            log_std = jnp.log(jax.nn.softplus(outputs[..., 1:]) + self.min_std)
        return -Gaussian(mean, log_std).log_probability(target[..., None])


@dataclass(frozen=True)
class TwoHot:
    """Logits over an odd number of bins, at symexp(linspace(-limit, limit))."""

    size: int = 255
    limit: float = 20.0

    @property
    def bins(self) -> np.ndarray:
        half = np.expm1(np.linspace(0, self.limit, self.size // 2 + 1))
        return np.concatenate([-half[:0:-1], half]).astype(np.float32)

    def mean(self, outputs: jax.Array) -> jax.Array:
        """Mirrored bins are added first, or rounding in the huge ones would swamp the rest."""
        weights, middle = jnp.exp(outputs - outputs.max(-1, keepdims=True)), self.size // 2
        excess = weights[..., middle + 1 :] - weights[..., middle - 1 :: -1]
        upper = jnp.broadcast_to(self.bins[middle + 1 :], excess.shape)
        return jnp.sum(excess * upper, -1) / weights.sum(-1)

    def encode(self, target: jax.Array) -> jax.Array:
        """Shares the target between its two neighbouring bins, linearly."""
        bins, leading = self.bins, (None,) * target.ndim
        slopes = 1 / np.diff(bins)
        below, above = (np.pad(slopes, side)[leading] for side in ((1, 0), (0, 1)))
        gap = jnp.clip(target, bins[0], bins[-1])[..., None] - bins[leading]
        return jnp.maximum(1 - jnp.maximum(gap * above, -gap * below), 0)

    def loss(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        return -jnp.sum(self.encode(target) * jax.nn.log_softmax(outputs), -1)


type Scalar = Point | Normal | TwoHot
