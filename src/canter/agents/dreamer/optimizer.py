"""One gradient step on several groups of weights, each with its own rate and norm.

All tensors lie in one table, padded to whole rows, so the step is a few large operations.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

ROW = 64
SMALLEST_NORM = 1e-3  # So that a tensor which starts at zero can move.


def _rows(tensor: jax.Array) -> int:
    return -(-tensor.size // ROW)


def _table(tree: Any) -> jax.Array:
    parts = [jnp.pad(x.ravel(), (0, -x.size % ROW)) for x in jax.tree.leaves(tree)]
    return jax.lax.optimization_barrier(jnp.concatenate(parts)).reshape(-1, ROW)


def _norms(squares: jax.Array, owners: np.ndarray) -> jax.Array:
    """For each row, the norm of all the rows that have its owner."""
    return jnp.sqrt(jax.ops.segment_sum(squares, owners, owners[-1] + 1, True))[owners]


class Optimizer(NamedTuple):
    settings: Any

    @property
    def scaling(self) -> optax.GradientTransformation:
        epsilon = self.settings.optimizer_epsilon
        if self.settings.optimizer == "adam":
            return optax.scale_by_adam(eps=epsilon)
        # LaProp (Ziyin et al., 2020).
        normalize = optax.scale_by_rms(0.999, epsilon, eps_in_sqrt=False, bias_correction=True)
        return optax.chain(normalize, optax.ema(0.9))

    def init(self, groups: Sequence[Any]) -> Any:
        return self.scaling.init(_table(groups))

    def step(self, groups: Any, gradient: Any, state: Any, rates: jax.Array) -> tuple[Any, Any]:
        """The decay is not scaled by the rate."""
        settings, (tensors, structure) = self.settings, jax.tree.flatten(groups)
        counts = list(map(_rows, tensors))
        tensor = np.repeat(np.arange(len(counts)), counts)
        group = np.repeat(range(len(groups)), [len(jax.tree.leaves(x)) for x in groups])[tensor]
        weights, slopes = _table(groups), _table(gradient)
        squares, factor = jnp.sum(slopes**2, 1), jnp.ones(len(slopes), jnp.float32)
        if limit := settings.max_grad_norm:
            factor = limit / jnp.maximum(_norms(squares, group), limit)
        if share := settings.relative_clip:
            limit = share * jnp.maximum(_norms(jnp.sum(weights**2, 1), tensor), SMALLEST_NORM)
            factor *= limit / jnp.maximum(factor * _norms(squares, tensor), limit)
        direction, state = self.scaling.update(factor[:, None] * slopes, state)
        moved = weights - (rates[group, None] * direction + settings.weight_decay * weights)
        moved, starts = jax.lax.optimization_barrier(moved).ravel(), ROW * np.cumsum([0, *counts])
        parts = (
            moved[i : i + x.size].reshape(x.shape) for i, x in zip(starts, tensors, strict=False)
        )
        return jax.tree.unflatten(structure, parts), state
