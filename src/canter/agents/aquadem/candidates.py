"""The network that proposes actions, and its loss (Dadashi et al., 2022)."""

import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.agents.aquadem.settings import AQuaDem
from canter.nets.encoders import Encoder
from canter.nets.layers import Dense, affine, redraw
from canter.nets.preprocessing import Preprocessor
from canter.rl.dropout import drop
from canter.spaces import EnvSpec


class Heads(eqx.Module):
    """One layer of every head."""

    weight: jax.Array  # [candidates, outputs, inputs]
    bias: jax.Array  # [candidates, outputs, 1]

    def __init__(self, count: int, inputs: int, outputs: int, key: jax.Array) -> None:
        bound = math.sqrt(6 / (inputs + outputs))
        self.weight = bound * jax.random.uniform(key, (count, outputs, inputs), minval=-1)
        self.bias = jnp.zeros((count, outputs, 1), jnp.float32)

    def __call__(self, x: jax.Array) -> jax.Array:
        """From [candidates, inputs, rows], or from [inputs, rows] that all heads share."""
        if x.ndim == 3:
            return self.weight @ x + self.bias
        return (self.weight.reshape(-1, len(x)) @ x).reshape(*self.bias.shape[:2], -1) + self.bias


class Proposer(eqx.Module):
    encoder: Encoder
    torso: tuple[Dense, ...]
    heads: tuple[Heads, ...]

    def __init__(self, spec: EnvSpec, settings: AQuaDem, key: jax.Array) -> None:
        keys = (jax.random.fold_in(key, index) for index in itertools.count())
        self.encoder = Encoder(spec, settings, next(keys))
        sizes = [self.encoder.size, *settings.torso_sizes]
        torso = tuple(Dense(a, b, 1.0, next(keys)) for a, b in itertools.pairwise(sizes))
        self.torso = redraw(torso, "xavier", next(keys)) if torso else ()
        pairs = itertools.pairwise([sizes[-1], *settings.head_sizes, spec.action_size])
        *hidden, last = (Heads(settings.num_candidates, a, b, next(keys)) for a, b in pairs)
        if settings.normalize_observations:  # Or at their mean, the heads would never part.
            spread = jax.random.uniform(next(keys), last.bias.shape, minval=-0.1, maxval=0.1)
            last = eqx.tree_at(lambda heads: heads.bias, last, spread)
        self.heads = (*hidden, last)

    def __call__(
        self, inputs: tuple[jax.Array, ...], rates: Any = (0, 0), key: jax.Array | None = None
    ) -> jax.Array:
        """[candidates, action_size, rows]. With a key, inputs and hidden layers have dropout."""
        layers = len(self.torso) + len(self.heads)
        seeds = iter(
            [None] * layers if key is None else jax.random.bits(key, (layers,), jnp.uint32)
        )
        y = drop(self.encoder(inputs).T, rates[0], next(seeds))
        for dense in self.torso:
            y = drop(jax.nn.relu(affine(dense.weight, dense.bias, y)), rates[1], next(seeds))
        for heads in self.heads[:-1]:
            y = drop(jax.nn.relu(heads(y)), rates[1], next(seeds))
        return self.heads[-1](y)


class Quantizer(eqx.Module):
    preprocessor: Preprocessor
    proposer: Proposer

    def __call__(self, observation: tuple[jax.Array, ...]) -> jax.Array:
        return self.proposer(self.preprocessor(observation))


def distances(candidates: jax.Array, action: jax.Array) -> jax.Array:
    """Squared, [candidates, rows], from `action` [rows, action_size]."""
    return jnp.sum((candidates - action.T[None]) ** 2, 1)


def soft_minimum(squares: jax.Array, temperature: jax.Array | float) -> jax.Array:
    """Over the first axis. It lies between the least and the mean."""
    least = jax.lax.stop_gradient(squares.min(0))
    weights = jnp.expm1((least[None] - squares) / temperature)
    return least - temperature * jnp.log1p(weights.mean(0))
