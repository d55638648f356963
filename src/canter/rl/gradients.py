"""Gradients: clipped, and found in pieces that stay in a CPU's cache and share its cores."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from canter.rl.moments import over


def clip_by_norm(gradient: Any, limit: jax.Array | float) -> Any:
    factor = limit / jnp.maximum(optax.tree.norm(gradient), limit)
    return jax.tree.map(lambda x: factor * x, gradient)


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
