"""Convolutions over [batch, height, width, channels]. Only `sliding` pads.

Inside a loop on a CPU, the gradients of `lax.conv` are a hundred times slower than the arithmetic
allows. So there they are matrix products over patches, or are rearranged into forward convolutions.
"""

import functools
import itertools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from canter import devices
from canter.nets.layers import HIDDEN_GAIN, Dense

LARGE_KERNEL = 8


def _primitive(x: jax.Array, weight: jax.Array, stride: int, padding: int) -> jax.Array:
    layout, edges = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
    return lax.conv_general_dilated(x, weight, (stride,) * 2, edges, None, None, layout)


def by_primitive(kernel: int, stride: int, x: jax.Array, weight: jax.Array) -> jax.Array:
    return _primitive(x, weight.reshape(kernel, kernel, x.shape[-1], -1), stride, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def sliding(kernel: int, padding: int, x: jax.Array, weight: jax.Array) -> jax.Array:
    """With stride 1. It never holds patches, which for a large batch would take gigabytes."""
    return _primitive(x, weight.reshape(kernel, kernel, x.shape[-1], -1), 1, padding)


def _slide_back(kernel: int, padding: int, saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    x, weight = saved
    keep = lax.optimization_barrier  # Or XLA would fold these layouts back into the convolution.
    flipped = weight.reshape(kernel, kernel, x.shape[-1], -1)[::-1, ::-1].mT
    by_input = _primitive(grad, keep(flipped), 1, kernel - 1 - padding)
    # With the batch in the place of the channels, the weight's gradient is a convolution too.
    inputs, kernels = keep((x.transpose(3, 1, 2, 0), grad.transpose(1, 2, 0, 3)))
    by_weight = keep(_primitive(inputs, kernels, 1, padding)).transpose(1, 2, 0, 3)
    return by_input, by_weight.reshape(weight.shape)


sliding.defvjp(lambda *args: (sliding(*args), args[2:]), _slide_back)


def transposed(kernel: int, x: jax.Array, weight: jax.Array) -> jax.Array:
    """With stride 1: each cell spreads over a patch. `weight` is [channels, patch]."""
    patches = (x.reshape(-1, len(weight)) @ weight).reshape(*x.shape[:3], -1)
    corners = itertools.product(range(kernel), repeat=2)
    return sum(  # type: ignore[return-value]
        jnp.pad(part, ((0, 0), (i, kernel - 1 - i), (j, kernel - 1 - j), (0, 0)))
        for part, (i, j) in zip(jnp.split(patches, kernel**2, -1), corners, strict=True)
    )


def by_patches(kernel: int, stride: int, x: jax.Array, weight: jax.Array) -> jax.Array:
    batch, reach, outputs = len(x), kernel // stride, weight.shape[-1]
    height, width = ((side - kernel) // stride + 1 for side in x.shape[1:3])
    # Fold each stride x stride block into the channels, so that every slice has stride 1.
    rows, columns = height + reach - 1, width + reach - 1
    x = x[:, : rows * stride, : columns * stride].reshape(batch, rows, stride, columns, -1)
    x = x.swapaxes(2, 3).reshape(batch, rows, columns, -1)
    x = lax.optimization_barrier(x)  # Or XLA would redo all that for every slice.
    corners = itertools.product(range(reach), repeat=2)
    patches = jnp.concatenate([x[:, i : i + height, j : j + width] for i, j in corners], -1)
    weight = weight.reshape(reach, stride, reach, -1, outputs).swapaxes(1, 2)
    y = patches.reshape(-1, patches.shape[-1]) @ weight.reshape(-1, outputs)
    return y.reshape(batch, height, width, outputs)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def by_both(kernel: int, stride: int, x: jax.Array, weight: jax.Array) -> jax.Array:
    """The primitive forwards and patches backwards: the fastest way for large kernels."""
    return by_primitive(kernel, stride, x, weight)


def _forward(kernel: int, stride: int, x: jax.Array, weight: jax.Array) -> tuple[jax.Array, Any]:
    x = lax.optimization_barrier(x)  # Or XLA would prepare it again for the way back.
    return by_primitive(kernel, stride, x, weight), (x, weight)


def _backward(kernel: int, stride: int, saved: Any, grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, weight = saved
    _, width, channels = x.shape[1:]
    # Each row of a patch lies in one piece of memory.
    row, column, line = np.indices((*grad.shape[1:3], kernel), sparse=True)
    starts = (((row * stride + line) * width + column * stride) * channels).reshape(-1, 1)
    numbers = lax.GatherDimensionNumbers((1,), (), (0,))

    def add(total: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        """An image at a time, so that its patches stay in the cache."""
        flat, places = lax.optimization_barrier((pair[0].ravel(), starts))
        lines = lax.gather(flat, places, numbers, (kernel * channels,), mode="promise_in_bounds")
        # The barriers keep the transposition on the narrower operand.
        flipped = lax.optimization_barrier(pair[1].reshape(-1, grad.shape[-1]).T)
        return total + lax.optimization_barrier(flipped @ lines.reshape(-1, len(weight))), None

    weight_grad = lax.scan(add, jnp.zeros_like(weight.T), (x, grad))[0].T
    return jax.vjp(lambda x: by_patches(kernel, stride, x, weight), x)[1](grad)[0], weight_grad


by_both.defvjp(_forward, _backward)


class Convolution(eqx.Module):
    """The kernel's side is a multiple of the stride."""

    dense: Dense  # Its inputs are a patch, ordered by row, column and channel.
    kernel: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, key: jax.Array) -> None:
        self.dense = Dense(kernel * kernel * inputs, outputs, HIDDEN_GAIN, key)
        self.kernel, self.stride = kernel, stride

    def output_side(self, side: int) -> int:
        return (side - self.kernel) // self.stride + 1

    def __call__(self, x: jax.Array) -> jax.Array:
        way: Any = by_primitive
        if devices.on_cpu():
            way = by_both if self.kernel >= LARGE_KERNEL else by_patches
        return (
            way(self.kernel, self.stride, x, self.dense.weight) + self.dense.bias[None, None, None]
        )
