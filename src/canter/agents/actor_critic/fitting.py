"""Epochs of clipped gradient steps over one rollout."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from canter.agents.protocol import Context
from canter.rl.gradients import mean_of_pieces
from canter.rl.minibatches import shuffled_splits

Metrics = dict[str, jax.Array]


class Batch(NamedTuple):
    """Rows to learn from: [rows, ...], or [T, environments, ...] for a recurrent network."""

    observation: tuple[jax.Array, ...]
    mask: jax.Array | None
    first: jax.Array
    action: jax.Array
    weight: jax.Array  # 0 for a reset, which is not a step.
    advantage: jax.Array
    target: jax.Array  # This and the next are in the critic's unit.
    old_value: jax.Array
    old_log_probability: jax.Array
    own: Any  # What else the agent's losses need.


class Fitting(NamedTuple):
    """The optimiser works on all weights as one vector, which takes far fewer operations."""

    scaling: optax.GradientTransformation
    rate: jax.Array
    clip: Callable[[Any], jax.Array]  # From the gradient to the vector that the optimiser sees.
    epochs: int
    parts: int  # Minibatches in an epoch.
    sequences: bool  # Deal out whole environments instead of rows, for a recurrent network.
    pieces: tuple[int, int]  # A minibatch is cut into this many tasks, of this many pieces each.
    context: Context

    def run(
        self, loss: Callable[..., Any], weights: Any, optimizer: Any, data: Any
    ) -> tuple[Any, Any, Metrics]:
        """Minimises `loss(weights, batch, other)`, given that pair as `data` [T, N, ...]."""
        axis = int(self.sequences)
        if not self.sequences:
            data = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), data)

        items, steps = data[0].weight.shape[axis], self.epochs * self.parts

        def slope(weights: Any, indices: jax.Array) -> tuple[Any, jax.Array]:
            chosen = data
            if len(indices) < items:
                chosen = jax.tree.map(lambda x: jnp.take(x, indices, axis, mode="clip"), data)
            chosen = self.context.divide(chosen, axis)
            return jax.grad(loss, has_aux=True)(weights, *chosen), jnp.sum(chosen[0].weight)

        def step(carry: Any, indices: jax.Array) -> tuple[Any, Metrics]:
            weights, optimizer = carry
            gradient, metrics = mean_of_pieces(
                functools.partial(slope, weights), indices, self.context.side_by_side
            )
            flat, unflatten = ravel_pytree(gradient)
            norm, clipped = optax.tree.norm(flat), self.clip(gradient)
            direction, optimizer = self.scaling.update(clipped, optimizer)
            weights = optax.apply_updates(weights, unflatten(-self.rate * direction))
            return (weights, optimizer), metrics | {"gradient_norm": norm}

        order = shuffled_splits(self.context.key, items, self.parts, self.epochs)
        order = order.reshape(steps, *self.pieces, -1)
        carry, metrics = jax.lax.scan(step, (weights, optimizer), order)
        return *carry, jax.tree.map(jnp.mean, metrics) | {"learning_rate": self.rate}
