"""Dense layers. All take any number of leading batch axes."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

HIDDEN_GAIN = math.sqrt(2)
NORM_EPSILON = 1e-5
WIDE = 256


@jax.custom_jvp
def _tanh(x: jax.Array) -> jax.Array:
    return jnp.tanh(x)


@_tanh.defjvp
def _tanh_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    y = _tanh(*primals)
    return y, tangents[0] * (1 - y * y)  # JAX's own rule keeps a second array for the way back.


@jax.custom_jvp
def _elu(x: jax.Array) -> jax.Array:
    return jnp.where(x > 0, x, jnp.expm1(x))


@_elu.defjvp
def _elu_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    y = _elu(*primals)
    return y, tangents[0] * (jnp.minimum(y, 0) + 1)


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": _tanh,
    "relu": jax.nn.relu,
    "elu": _elu,
    "silu": jax.nn.silu,
}


def orthogonal(key: jax.Array, rows: int, columns: int, gain: float) -> jax.Array:
    """A random orthogonal matrix times `gain`.

    It is made by NumPy when the program runs: compiling a random draw and a QR decomposition for
    every layer would take longer than many runs do.
    """

    def make(seed: jax.Array) -> np.ndarray:
        rng = np.random.default_rng(np.asarray(seed).tolist())
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q *= gain * np.sign(np.diag(r))
        return np.ascontiguousarray(q if rows >= columns else q.T, np.float32)

    shape = jax.ShapeDtypeStruct((rows, columns), jnp.float32)
    return jax.pure_callback(make, shape, jax.random.key_data(key), vmap_method="sequential")


class Dense(eqx.Module):
    weight: jax.Array  # [inputs, outputs]
    bias: jax.Array

    def __init__(self, inputs: int, outputs: int, gain: float, key: jax.Array) -> None:
        self.weight = orthogonal(key, inputs, outputs, gain)
        self.bias = jnp.zeros(outputs, jnp.float32)

    def holding(self, weight: jax.Array, bias: jax.Array) -> Dense:
        return jax.tree.unflatten(jax.tree.structure(self), [weight, bias])

    def __call__(self, x: jax.Array) -> jax.Array:
        y = x.reshape(-1, x.shape[-1]) @ self.weight + self.bias[None]
        return y.reshape(*x.shape[:-1], -1)


def redraw(network: Any, scheme: str, key: jax.Array) -> Any:
    """Draws every dense layer anew. Only "fan_in" draws biases, and only "lecun" is not uniform."""
    layers, structure = jax.tree.flatten(network, lambda node: isinstance(node, Dense))
    if not (
        sizes := [x.size for x in jax.tree.leaves([x for x in layers if isinstance(x, Dense)])]
    ):
        return network
    numbers = jax.random.uniform(key, (sum(sizes),), jnp.float32, -1)  # One draw compiles faster.
    parts = iter(jnp.split(numbers, np.cumsum(sizes)[:-1]))

    # Each input of a convolution reaches its outputs at every place in the kernel.
    owners = jax.tree.leaves(
        network, lambda node: hasattr(node, "kernel") or isinstance(node, Dense)
    )

    def drawn(layer: Any, owner: Any) -> Any:
        if not isinstance(layer, Dense):
            return layer
        (inputs, outputs), weight, bias = layer.weight.shape, next(parts), next(parts)
        reached = outputs * getattr(owner, "kernel", 1) ** 2
        bound = (6 / (inputs + reached)) ** 0.5 if scheme == "xavier" else inputs**-0.5
        if scheme == "small":
            bound *= 0.333 * math.sqrt(3)
        elif scheme == "lecun":  # A normal distribution, cut at two deviations.
            weight = math.sqrt(2) * jax.lax.erf_inv(math.erf(math.sqrt(2)) * weight)
        bias = bound * bias if scheme == "fan_in" else layer.bias
        return layer.holding(bound * weight.reshape(inputs, outputs), bias)

    return jax.tree.unflatten(structure, map(drawn, layers, owners, strict=True))


def _product(matrix: jax.Array, columns: jax.Array) -> jax.Array:
    """A tiny product is written out, so that it fuses with its neighbours and costs no call."""
    if len(columns) <= 8 and columns.shape[1] <= 32:
        return sum(matrix[:, i, None] * row[None] for i, row in enumerate(columns))  # type: ignore[return-value]
    return matrix @ columns


@jax.custom_vjp
def affine(weight: jax.Array, bias: jax.Array, x: jax.Array) -> jax.Array:
    """A dense layer on [inputs, batch]."""
    return _product(weight.T, x) + bias[:, None]


def _affine_backward(saved: tuple[jax.Array, ...], grad: jax.Array) -> tuple[jax.Array, ...]:
    weight, x = saved
    if len(x) >= len(grad):
        return x @ grad.T, grad.sum(1), weight @ grad
    # A CPU copies the operand that it has to transpose, so that should be the narrower one. A
    # column of ones sums the bias's gradient on the way. The barrier stops XLA from swapping back.
    both = jax.lax.optimization_barrier(grad @ jnp.pad(x.T, ((0, 0), (0, 1)), constant_values=1))
    return both.T[:-1], both[:, -1], weight @ grad


affine.defvjp(lambda weight, bias, x: (affine(weight, bias, x), (weight, x)), _affine_backward)


class Tower(eqx.Module):
    """Hidden layers and a linear output."""

    layers: tuple[Dense, ...]
    activation: str = eqx.field(static=True)
    norm: jax.Array | None  # A gain and an offset. With them, the first layer ends in tanh.

    def __init__(
        self, sizes: Sequence[int], activation: str, output_gain: float, key: jax.Array
    ) -> None:
        gains = [HIDDEN_GAIN] * (len(sizes) - 2) + [output_gain]
        self.layers = tuple(
            Dense(inputs, outputs, gains[index], jax.random.fold_in(key, index))
            for index, (inputs, outputs) in enumerate(itertools.pairwise(sizes))
        )
        self.activation, self.norm = activation, None

    def with_layer_norm(self) -> Tower:
        norm = jnp.zeros((2, len(self.layers[0].bias), 1), jnp.float32).at[0].set(1)
        return eqx.tree_at(lambda tower: tower.norm, self, norm, is_leaf=lambda x: x is None)

    def __call__(self, x: jax.Array) -> jax.Array:
        # With the batch as the last axis, even the narrowest layer fills a CPU's vectors. But that
        # transposes the weights, which costs more where they are wide.
        wide = any(min(layer.weight.shape) >= WIDE for layer in self.layers)
        y = x.reshape(-1, x.shape[-1])
        y, axis = (y, 1) if wide else (y.T, 0)
        for index, layer in enumerate(self.layers):
            if index == 1 and self.norm is not None:
                gain, offset = self.norm.mT if wide else self.norm
                y -= y.mean(axis, keepdims=True)
                y *= jax.lax.rsqrt(jnp.mean(y * y, axis, keepdims=True) + NORM_EPSILON)
                y = _tanh(gain * y + offset)
            elif index:
                y = ACTIVATIONS[self.activation](y)
            bias = jnp.broadcast_to(layer.bias, layer.weight.shape[1:])
            y = y @ layer.weight + bias[None] if wide else affine(layer.weight, bias, y)
        return (y if wide else y.T).reshape(*x.shape[:-1], -1)
