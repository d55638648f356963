"""Epochs of clipped gradient steps over one rollout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from canter.rl.minibatches import shuffled_splits

Metrics = dict[str, jax.Array]


class Fitting(NamedTuple):
    """The optimiser works on all weights as one vector, which takes far fewer operations."""

    scaling: optax.GradientTransformation
    rate: jax.Array
    max_norm: jax.Array
    epochs: int
    parts: int  # Minibatches in an epoch.
    sequences: bool  # Deal out whole environments instead of rows, for a recurrent network.
    key: jax.Array

    def run(
        self, loss: Callable[..., Any], weights: Any, optimizer: Any, data: Any
    ) -> tuple[Any, Any, Metrics]:
        """Minimises `loss(weights, *minibatch)`, for data with the axes [T, N]."""
        axis = int(self.sequences)
        if not self.sequences:
            data = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), data)

        def step(carry: Any, indices: jax.Array | None) -> tuple[Any, Metrics]:
            weights, optimizer = carry
            minibatch = data
            if indices is not None:
                minibatch = jax.tree.map(lambda x: jnp.take(x, indices, axis, mode="clip"), data)
            gradient, metrics = jax.grad(loss, has_aux=True)(weights, *minibatch)
            flat, unflatten = ravel_pytree(gradient)
            norm = jnp.sqrt(jnp.sum(flat * flat))
            clipped = flat * (self.max_norm / jnp.maximum(norm, self.max_norm))
            direction, optimizer = self.scaling.update(clipped, optimizer)
            weights = optax.apply_updates(weights, unflatten(-self.rate * direction))
            return (weights, optimizer), metrics | {"gradient_norm": norm}

        items, steps = jax.tree.leaves(data)[0].shape[axis], self.epochs * self.parts
        order = (
            shuffled_splits(self.key, items, self.parts, self.epochs) if self.parts > 1 else None
        )
        carry, metrics = jax.lax.scan(step, (weights, optimizer), order, length=steps)
        return *carry, jax.tree.map(jnp.mean, metrics) | {"learning_rate": self.rate}
