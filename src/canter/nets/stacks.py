"""Layers that read several inputs, one-hot ones among them, with optional RMS normalisation.

They are built without a key. `randomize` then draws all of a network's weights at once.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from canter import devices
from canter.nets.layers import ACTIVATIONS
from canter.rl.latents import OneHot

type Input = jax.Array | OneHot

GATHERED_CLASSES = 16  # From here on, a CPU adds chosen rows faster than it multiplies by zeros.
NORM_EPSILON = 1e-4
_TRUNCATED_DEVIATION = 0.8796  # Of a standard normal, cut at two deviations.


@jax.custom_vjp
def _add_rows(weight: jax.Array, x: OneHot) -> jax.Array:
    count = x.code.shape[-1]
    index = x.code.reshape(-1, count)
    rows = (weight.at[index[:, k] * count + k] for k in range(count))
    total = sum(row.get(mode="promise_in_bounds", wrap_negative_indices=False) for row in rows)
    # Without the barrier, XLA would write each of those gathers to memory.
    return jax.lax.optimization_barrier(total).reshape(*x.code.shape[:-1], -1)


def _add_rows_backward(saved: tuple[jax.Array, OneHot], grad: jax.Array) -> tuple[Any, ...]:
    by_weight, by_value = jax.vjp(product, saved[0], saved[1].value)[1](grad)
    return by_weight, OneHot(by_value, None)  # type: ignore[arg-type]


_add_rows.defvjp(lambda weight, x: (_add_rows(weight, x), (weight, x)), _add_rows_backward)


def product(weight: jax.Array, x: Input) -> jax.Array:
    """`weight` is [inputs, outputs], or the blocks of a block-diagonal matrix."""
    if isinstance(x, OneHot):
        if len(weight) >= GATHERED_CLASSES * x.code.shape[-1] and devices.on_cpu():
            return _add_rows(weight, x)
        x = x.value
    rows = x.reshape(-1, *weight.shape[:-1])
    if weight.ndim == 2:
        return (rows @ weight).reshape(*x.shape[:-1], -1)
    keep = jax.lax.optimization_barrier  # Fused with other work, these moves are not vectorised.
    return keep(keep(keep(rows.swapaxes(0, 1)) @ weight).swapaxes(0, 1).reshape(*x.shape[:-1], -1))


class Matrix(eqx.Module):
    weight: jax.Array

    def __init__(self, inputs: int, outputs: int, deviation: float, blocks: int = 1) -> None:
        shape = (inputs, outputs) if blocks == 1 else (blocks, inputs // blocks, outputs // blocks)
        self.weight = jnp.full(shape, deviation, jnp.float32)

    def __call__(self, x: Input) -> jax.Array:
        return product(self.weight, x)


def is_matrix(node: Any) -> bool:
    return isinstance(node, Matrix)


def randomize(network: Any, key: jax.Array) -> Any:
    """Draws each matrix from a truncated normal, with the deviation that it was built with."""
    nodes, structure = jax.tree.flatten(network, is_matrix)
    sizes = [node.weight.size for node in nodes if is_matrix(node)]
    numbers = jax.random.truncated_normal(key, -2, 2, (sum(sizes),), jnp.float32)
    parts = iter(jnp.split(numbers / _TRUNCATED_DEVIATION, np.cumsum(sizes)[:-1]))

    def drawn(node: Any) -> Any:
        return jax.tree.map(lambda x: x * next(parts).reshape(x.shape), node)

    return jax.tree.unflatten(structure, [drawn(x) if is_matrix(x) else x for x in nodes])


class Style(NamedTuple):
    """What follows a hidden layer's product and bias."""

    activation: str
    normalized: bool


class Finish(eqx.Module):
    """A bias and then, given a style, its normalisation and activation."""

    bias: jax.Array
    gain: jax.Array | None
    activation: str | None = eqx.field(static=True)

    def __init__(self, size: int, style: Style | None) -> None:
        self.bias = jnp.zeros(size, jnp.float32)
        self.gain = jnp.ones(size, jnp.float32) if style and style.normalized else None
        self.activation = style.activation if style else None

    def __call__(self, x: jax.Array) -> jax.Array:
        y = x.reshape(-1, x.shape[-1]) + self.bias[None]
        if self.gain is not None:
            y *= jax.lax.rsqrt(jnp.mean(y * y, -1, keepdims=True) + NORM_EPSILON) * self.gain[None]
        return (ACTIVATIONS[self.activation](y) if self.activation else y).reshape(x.shape)


class Layer(eqx.Module):
    """A dense layer on its inputs side by side, which are never joined in memory."""

    matrices: tuple[Matrix, ...]
    finish: Finish

    def __init__(
        self, inputs: Sequence[int], outputs: int, style: Style | None, scale: float = 1
    ) -> None:
        self.matrices = tuple(Matrix(size, outputs, scale / sum(inputs) ** 0.5) for size in inputs)
        self.finish = Finish(outputs, style)

    def __call__(self, *inputs: Input) -> jax.Array:
        first, *others = (matrix(x) for matrix, x in zip(self.matrices, inputs, strict=True))
        return self.finish(sum(others, first))


class Stack(eqx.Module):
    """Hidden layers and then, unless `outputs` is None, a linear one whose weights start scaled."""

    layers: tuple[Layer, ...]

    def __init__(
        self,
        inputs: Sequence[int],
        hidden: Sequence[int],
        outputs: int | None,
        style: Style,
        scale: float = 1,
    ) -> None:
        fans = [inputs, *((size,) for size in hidden)]
        layers = list(map(Layer, fans, hidden, itertools.repeat(style)))
        self.layers = (*layers, *([Layer(fans[-1], outputs, None, scale)] if outputs else []))

    def __call__(self, *inputs: Input) -> jax.Array:
        for layer in self.layers:
            inputs = (layer(*inputs),)
        return inputs[0]  # type: ignore[return-value]
