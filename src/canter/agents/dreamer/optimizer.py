"""One gradient step on the model, the actor or the critic."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canter.rl.gradients import clip_by_norm

SMALLEST_NORM = 1e-3  # So that a tensor which starts at zero can move.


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

    def step(
        self, weights: Any, gradient: Any, state: Any, rate: jax.Array | None, number: jax.Array
    ) -> tuple[Any, Any]:
        """`number` counts the steps before this one. The decay is not scaled by the rate."""
        settings = self.settings
        if settings.max_grad_norm:
            gradient = clip_by_norm(gradient, settings.max_grad_norm)
        if share := settings.relative_clip:

            def clip(slope: jax.Array, tensor: jax.Array) -> jax.Array:
                return clip_by_norm(
                    slope, share * jnp.maximum(optax.tree.norm(tensor), SMALLEST_NORM)
                )

            gradient = jax.tree.map(clip, gradient, weights)
        direction, state = self.scaling.update(gradient, state)
        rate = settings.learning_rate if rate is None else rate
        rate *= jnp.minimum((number + 1) / jnp.maximum(settings.learning_rate_warmup, 1), 1)
        decay = settings.weight_decay
        return jax.tree.map(lambda x, way: x - (rate * way + decay * x), weights, direction), state
