"""Convolutional encoders of grids and images, and the decoders that mirror them."""

import itertools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.nets import convolution
from canter.nets.settings import Picture
from canter.nets.stacks import Finish, Input, Layer, Matrix, Style

POOLED_WIDTHS, PATCH_WIDTHS = (2, 3, 4, 4), (2, 4, 8)  # Channels, in units of `image_depth`.


class Plan(NamedTuple):
    kind: str  # "grid", "pooled" or "patches".
    kernels: tuple[int, ...]
    channels: tuple[int, ...]  # The picture's own, and then each layer's.
    padded: tuple[int, int]  # The picture's sides, once they are a multiple of all the strides.
    final: tuple[int, int]  # The sides after the last layer.

    @property
    def size(self) -> int:
        return math.prod(self.final) * self.channels[-1]

    def __str__(self) -> str:
        layers = zip(self.channels[1:], self.kernels, strict=True)
        return " ".join(f"{channels}@{side}x{side}" for channels, side in layers)


def make_plan(picture: Picture | None, settings: Any) -> Plan | None:
    """None for an entry that is read as a vector."""
    if not (picture and (picture.is_image or settings.grid_channels)):
        return None
    height, width, kernels = picture.height, picture.width, []
    if not picture.is_image:
        for _ in settings.grid_channels:
            kernels.append(min(3, height, width))
            height, width = height - kernels[-1] + 1, width - kernels[-1] + 1
        channels = (picture.channels, *settings.grid_channels)
        return Plan(
            "grid", tuple(kernels), channels, (picture.height, picture.width), (height, width)
        )
    pooled = settings.image_network == "pooled"
    widths, sides = (POOLED_WIDTHS, (5, 5, 5, 5)) if pooled else (PATCH_WIDTHS, (4, 2, 2))
    channels = (picture.channels, *(factor * settings.image_depth for factor in widths))
    rows, columns = -(-height // 16), -(-width // 16)
    return Plan(settings.image_network, sides, channels, (16 * rows, 16 * columns), (rows, columns))


def _cells(x: jax.Array, side: int) -> jax.Array:
    """[batch, rows, side, columns, side, channels]"""
    return x.reshape(len(x), x.shape[1] // side, side, x.shape[2] // side, side, -1)


class Shrink(eqx.Module):
    matrix: Matrix
    finish: Finish
    kind: str = eqx.field(static=True)
    kernel: int = eqx.field(static=True)

    def __init__(self, kind: str, kernel: int, inputs: int, outputs: int, style: Style) -> None:
        self.matrix = Matrix(kernel**2 * inputs, outputs, 1 / (kernel * inputs**0.5))
        self.finish, self.kind, self.kernel = Finish(outputs, style), kind, kernel

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.kind == "patches":
            cells = _cells(x, self.kernel).swapaxes(2, 3)
            return self.finish(self.matrix(cells.reshape(*cells.shape[:3], -1)))
        pooled = self.kind == "pooled"
        y = convolution.sliding(self.kernel, self.kernel // 2 * pooled, x, self.matrix.weight)
        return self.finish(_cells(y, 2).max((2, 4)) if pooled else y)


class Grow(eqx.Module):
    matrix: Matrix
    finish: Finish
    kind: str = eqx.field(static=True)
    kernel: int = eqx.field(static=True)

    def __init__(
        self, kind: str, kernel: int, inputs: int, outputs: int, style: Style | None
    ) -> None:
        area = kernel**2
        shape = (area * inputs, outputs) if kind == "pooled" else (inputs, area * outputs)
        self.matrix = Matrix(*shape, (inputs * (1 if kind == "patches" else area)) ** -0.5)
        self.finish, self.kind, self.kernel = Finish(outputs, style), kind, kernel

    def __call__(self, x: jax.Array) -> jax.Array:
        side, weight, (count, rows, columns, _) = self.kernel, self.matrix.weight, x.shape
        if self.kind == "grid":
            return self.finish(convolution.transposed(side, x, weight))
        if self.kind == "pooled":
            doubled = x.repeat(2, 1).repeat(2, 2)
            return self.finish(convolution.sliding(side, side // 2, doubled, weight))
        cells = self.matrix(x).reshape(count, rows, columns, side, -1).swapaxes(2, 3)
        return self.finish(cells.reshape(count, rows * side, columns * side, -1))


class PictureEncoder(eqx.Module):
    layers: tuple[Shrink, ...]
    plan: Plan = eqx.field(static=True)

    def __init__(self, plan: Plan, style: Style) -> None:
        layers = zip(plan.kernels, itertools.pairwise(plan.channels), strict=True)
        self.layers = tuple(Shrink(plan.kind, side, *ends, style) for side, ends in layers)
        self.plan = plan

    def __call__(self, x: jax.Array) -> jax.Array:
        y, (height, width) = x.reshape(-1, *x.shape[-3:]), self.plan.padded
        y = jnp.pad(y, ((0, 0), (0, height - y.shape[1]), (0, width - y.shape[2]), (0, 0)))
        for layer in self.layers:
            y = layer(y)
        return y.reshape(*x.shape[:-3], -1)


class PictureDecoder(eqx.Module):
    """Its output is flat."""

    dense: Layer
    layers: tuple[Grow, ...]
    plan: Plan = eqx.field(static=True)
    picture: Picture = eqx.field(static=True)

    def __init__(self, plan: Plan, picture: Picture, state: tuple[int, int], style: Style) -> None:
        # The last stage's channels come twice, except where V3 narrows them at once.
        own, *widths = plan.channels
        channels = [widths[-1], *(widths[:0:-1] if plan.kind == "grid" else widths[-2::-1]), own]
        styles = [*[style] * (len(widths) - 1), None]
        layers = zip(plan.kernels[::-1], itertools.pairwise(channels), styles, strict=True)
        self.layers = tuple(Grow(plan.kind, side, *ends, then) for side, ends, then in layers)
        self.dense, self.plan, self.picture = Layer(state, plan.size, style), plan, picture

    def __call__(self, memory: jax.Array, latents: Input) -> jax.Array:
        y = self.dense(memory, latents).reshape(-1, *self.plan.final, self.plan.channels[-1])
        for layer in self.layers:
            y = layer(y)
        return y[:, : self.picture.height, : self.picture.width].reshape(*memory.shape[:-1], -1)
