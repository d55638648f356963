"""Gradients: clipped, and found in pieces that stay in a CPU's cache and share its cores."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from canter import devices
from canter.rl.moments import over
from canter.settings import divisor_near

PIECE_ROWS = 256


def in_pieces(tree: Any, axes: int, rows: int = PIECE_ROWS) -> Any:
    """Regroups the first `axes` of each array as [pieces, about `rows`]."""
    total = math.prod(jax.tree.leaves(tree)[0].shape[:axes])
    count = divisor_near(total, total / rows) if devices.on_cpu() else 1
    return jax.tree.map(lambda x: x.reshape(count, total // count, *x.shape[axes:]), tree)


def clip_by_norm(gradient: Any, limit: jax.Array | float) -> Any:
    factor = limit / jnp.maximum(optax.tree.norm(gradient), limit)
    return jax.tree.map(lambda x: factor * x, gradient)


def clip_by_unit(gradient: Any, limit: jax.Array | float) -> Any:
    """Limits the norm of each column of a matrix, and the size of each entry of a vector."""

    def clip(x: jax.Array) -> jax.Array:
        size = jnp.linalg.norm(x, axis=0, keepdims=True) if x.ndim > 1 else jnp.abs(x)
        return x * (limit / jnp.maximum(size, limit))

    return jax.tree.map(clip, gradient)


def mean_of_pieces(
    function: Callable[[jax.Array], tuple[Any, jax.Array]],
    indices: jax.Array,
    side_by_side: Callable[..., tuple[Any, ...]],
) -> Any:
    """What `function` would give for all of `indices` [tasks, pieces, size] at once.

    It returns a pytree of means over the rows that it is given, and the number of those rows.
    """
    if indices.shape[:2] == (1, 1):
        return function(indices[0, 0])[0]
    traced = jax.jit(function)  # So that it is traced once.

    def add(sums: Any, piece: jax.Array) -> tuple[Any, None]:
        means, rows = traced(piece)
        return (jax.tree.map(lambda a, b: a + rows * b, sums[0], means), sums[1] + rows), None

    def total(pieces: jax.Array) -> Any:
        zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(indices[0, 0]))
        return jax.lax.scan(add, zeros, pieces)[0]

    totals = side_by_side(*(functools.partial(total, pieces) for pieces in indices))
    sums, rows = jax.tree.map(lambda *parts: sum(parts), *totals)
    return jax.tree.map(lambda x: over(x, jnp.maximum(rows, 1)), sums)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def sum_of_pieces(loss: Callable[..., Any], weights: Any, rows: Any, fixed: Any) -> Any:
    """Sums `loss(weights, rows[k], fixed[k])` over k, and stacks its second result.

    Each piece's gradients on `weights` and `rows` are found while it is still in the cache.
    """
    losses, others = jax.lax.map(lambda piece: loss(weights, *piece), (rows, fixed))
    return losses.sum(), others


def _sum_forward(loss: Callable[..., Any], weights: Any, rows: Any, fixed: Any) -> Any:
    def add(total: Any, piece: Any) -> Any:
        (value, other), slopes = jax.value_and_grad(loss, (0, 1), has_aux=True)(weights, *piece)
        return jax.tree.map(jnp.add, total, slopes[0]), (value, other, slopes[1])

    zeros = jax.tree.map(jnp.zeros_like, weights)
    by_weights, (losses, others, by_rows) = jax.lax.scan(add, zeros, (rows, fixed))
    return (losses.sum(), others), (by_weights, by_rows)


sum_of_pieces.defvjp(
    _sum_forward, lambda _, slopes, grads: (*jax.tree.map(lambda x: grads[0] * x, slopes), None)
)
