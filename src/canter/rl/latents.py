"""Distributions over a world model's latent variables, given a network's flat `outputs`.

A *code* is a sample in its smallest form. Sampling takes its noise as an argument, and with None
gives the likeliest code. Divergences and entropies are summed over the variables.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class OneHot(NamedTuple):
    """Variable k of `count` has its 1 at `code[..., k] * count + k`."""

    value: jax.Array
    code: jax.Array

    @classmethod
    def of(cls, code: jax.Array, size: int) -> OneHot:
        chosen = jax.nn.one_hot(code, size // code.shape[-1], dtype=jnp.float32, axis=-2)
        return cls(chosen.reshape(*code.shape[:-1], size), code)


@dataclass(frozen=True)
class CategoricalLatents:
    """Outputs are ordered by class and then by variable, so the variables fill a CPU's vectors."""

    count: int
    classes: int
    uniform_share: float = 0.0

    @property
    def size(self) -> int:
        return self.count * self.classes

    @property
    def output_size(self) -> int:
        return self.size

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, (*shape, self.count), jnp.float32)

    def _logits(self, outputs: jax.Array) -> jax.Array:
        return outputs.reshape(*outputs.shape[:-1], self.classes, self.count)

    def _probabilities(self, outputs: jax.Array) -> jax.Array:
        share = self.uniform_share
        return (1 - share) * jax.nn.softmax(self._logits(outputs), -2) + share / self.classes

    def _logs(self, outputs: jax.Array) -> jax.Array:
        if self.uniform_share:
            return jnp.log(self._probabilities(outputs))
        return jax.nn.log_softmax(self._logits(outputs), -2)

    def draw(self, outputs: jax.Array, noise: jax.Array | None) -> jax.Array:
        """Inverts the cumulative distribution, which takes one random number per variable."""
        if noise is None:
            return jnp.argmax(self._logits(outputs), -2).astype(jnp.int32)
        logits = jnp.split(lax.stop_gradient(outputs), self.classes, -1)
        highest, share = functools.reduce(jnp.maximum, logits), self.uniform_share
        *sums, total = itertools.accumulate(jnp.exp(x - highest) for x in logits)
        passed = (
            (1 - share) * below <= (noise - share * (k + 1) / self.classes) * total
            for k, below in enumerate(sums)
        )
        return sum(x.astype(jnp.int32) for x in passed)  # type: ignore[return-value]

    def is_code(self, x: np.ndarray) -> bool:
        return x.dtype.kind == "i" and bool(np.isin(x, range(self.classes)).all())

    def expand(self, code: jax.Array) -> OneHot:
        return OneHot.of(code, self.size)

    def mean(self, outputs: jax.Array) -> jax.Array:
        """Centred on that of the base distribution."""
        return self._probabilities(outputs).reshape(outputs.shape) - 1 / self.classes

    def attach(self, outputs: jax.Array, code: jax.Array) -> OneHot:
        """The sample, with the straight-through gradient on `outputs`."""
        probabilities = self._probabilities(outputs).reshape(outputs.shape)
        nothing = probabilities - lax.stop_gradient(probabilities)
        return OneHot(self.expand(code).value + nothing, code)

    def divergence(self, q: jax.Array, p: jax.Array | None) -> jax.Array:
        """KL(q, p). With None, p is uniform."""
        logs, others = self._logs(q), -math.log(self.classes) if p is None else self._logs(p)
        return jnp.sum(self._probabilities(q) * (logs - others), (-2, -1))

    def entropy(self, outputs: jax.Array) -> jax.Array:
        return self.count * math.log(self.classes) - self.divergence(outputs, None)


@dataclass(frozen=True)
class GaussianLatents:
    count: int
    std_activation: str
    min_std: float

    @property
    def size(self) -> int:
        return self.count

    @property
    def output_size(self) -> int:
        return 2 * self.count

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(key, (*shape, self.count), jnp.float32)

    def _moments(self, outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, x = jnp.split(outputs, 2, -1)
        if self.std_activation == "sigmoid2":
            return mean, 2 * jax.nn.sigmoid(x / 2) + self.min_std
        return mean, getattr(jax.nn, self.std_activation)(x) + self.min_std

    def draw(self, outputs: jax.Array, noise: jax.Array | None) -> jax.Array:
        mean, std = self._moments(lax.stop_gradient(outputs))
        return mean if noise is None else mean + std * noise

    def is_code(self, x: np.ndarray) -> bool:
        return x.dtype.kind == "f" and bool(np.isfinite(x).all())

    def expand(self, code: jax.Array) -> jax.Array:
        return code

    def mean(self, outputs: jax.Array) -> jax.Array:
        return self._moments(outputs)[0]

    def attach(self, outputs: jax.Array, code: jax.Array) -> jax.Array:
        """The sample, with the gradient on `outputs` that holds its noise fixed."""
        mean, std = self._moments(outputs)
        return mean + std * lax.stop_gradient((code - mean) / std)

    def divergence(self, q: jax.Array, p: jax.Array | None) -> jax.Array:
        """KL(q, p). With None, p is standard."""
        (mean, std), (centre, spread) = self._moments(q), (0, 1) if p is None else self._moments(p)
        ratio, gap = std / spread, (mean - centre) / spread
        return jnp.sum(0.5 * (ratio**2 + gap**2 - 1) - jnp.log(ratio), -1)

    def entropy(self, outputs: jax.Array) -> jax.Array:
        return jnp.sum(jnp.log(self._moments(outputs)[1] * (2 * math.pi * math.e) ** 0.5), -1)


type Latents = CategoricalLatents | GaussianLatents


def balanced_divergence(
    latents: Latents,
    posterior: jax.Array,
    prior: jax.Array,
    weights: tuple[jax.Array | float, ...],
    free_nats: jax.Array | float,
) -> jax.Array:
    """The `weights` move the prior, the posterior towards it, and the posterior to the base."""
    terms = (
        jnp.maximum(latents.divergence(lax.stop_gradient(posterior), prior), free_nats),
        jnp.maximum(latents.divergence(posterior, lax.stop_gradient(prior)), free_nats),
        latents.divergence(posterior, None),
    )
    return sum(weight * term for weight, term in zip(weights, terms, strict=True))  # type: ignore[return-value]
