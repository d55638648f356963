"""Where the updates of PPO and A2C differ. Each is a part that an on-policy agent holds."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canter.agents.actor_critic.fitting import Batch, Metrics
from canter.rl import losses, schedules


class ClippedObjective(NamedTuple):
    """Several passes of Adam on the clipped surrogate (Schulman et al., 2017)."""

    settings: Any

    @property
    def passes(self) -> tuple[int, int]:
        """Epochs, and minibatches in each."""
        rows = self.settings.num_envs * self.settings.rollout_length
        return self.settings.epochs, rows // self.settings.minibatch_size

    def scaling(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(eps=self.settings.optimizer_epsilon)

    def _clip(self, progress: jax.Array) -> jax.Array:
        return self.settings.clip_range * schedules.factor(self.settings.clip_schedule, progress)

    def policy_losses(
        self, log_probability: jax.Array, batch: Batch, progress: jax.Array
    ) -> Metrics:
        """Per row: `policy_loss`, and diagnostics."""
        # The bound only keeps the ratio finite. Reset rows get a ratio of 1.
        log_ratio = batch.weight * jnp.minimum(log_probability - batch.old_log_probability, 20)
        ratio, clip = jnp.exp(log_ratio), self._clip(progress)
        return {
            "policy_loss": losses.clipped_surrogate(ratio, batch.advantage, clip),
            "approx_kl": losses.kl_estimate(log_ratio),
            "clip_fraction": (jnp.abs(ratio - 1) > clip).astype(jnp.float32),
        }

    def value_losses(self, value: jax.Array, batch: Batch, progress: jax.Array) -> jax.Array:
        if not self.settings.clip_values:
            return 0.5 * losses.squared_error(value, batch.target)
        clip = self._clip(progress)
        return 0.5 * losses.clipped_squared_error(value, batch.old_value, batch.target, clip)


class PlainObjective(NamedTuple):
    """One step of RMSProp on the policy gradient (Mnih et al., 2016)."""

    settings: Any

    @property
    def passes(self) -> tuple[int, int]:
        return 1, 1

    def scaling(self) -> optax.GradientTransformation:
        return optax.scale_by_rms(0.99, self.settings.optimizer_epsilon, eps_in_sqrt=False)

    def policy_losses(
        self, log_probability: jax.Array, batch: Batch, progress: jax.Array
    ) -> Metrics:
        return {"policy_loss": losses.policy_gradient(log_probability, batch.advantage)}

    def value_losses(self, value: jax.Array, batch: Batch, progress: jax.Array) -> jax.Array:
        return losses.squared_error(value, batch.target)
