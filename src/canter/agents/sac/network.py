"""SAC's networks. The critics train the trunk, and the policy only reads it."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.agents.actor_critic.network import Trunk
from canter.agents.protocol import Actor
from canter.nets.layers import Tower
from canter.nets.preprocessing import Preprocessor
from canter.rl.distributions import Gaussian

LOG_STD_RANGE = (-20.0, 2.0)


def squashed_sample(outputs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An action through tanh, and its log-probability (Haarnoja et al., 2018, appendix C)."""
    mean, log_std = jnp.split(outputs, 2, -1)
    log_std = jnp.clip(log_std, *LOG_STD_RANGE)
    raw = Gaussian(mean, log_std).sample(noise)
    log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))  # Finite where tanh is flat.
    standard = Gaussian(*jnp.zeros((2, *noise.shape))).log_probability(noise)
    return jnp.tanh(raw), standard - jnp.sum(log_std + log_slope, -1)


class Critics(NamedTuple):
    trunk: Trunk
    towers: tuple[Tower, ...]

    def __call__(self, features: jax.Array, action: jax.Array) -> jax.Array:
        """Each critic's value, on a new first axis."""
        both = jnp.concatenate([features, action], -1)
        return jnp.stack([tower(both)[..., 0] for tower in self.towers])


class Conduct(eqx.Module):
    policy: Tower
    log_temperature: jax.Array


class SquashedActor(Actor):
    preprocessor: Preprocessor
    trunk: Trunk
    policy: Tower

    def act(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Any,
    ) -> tuple[jax.Array, jax.Array]:
        features, memory = self.trunk.step(self.preprocessor(observation), memory)
        outputs = self.policy(features)
        if noise is None:
            return jnp.tanh(jnp.split(outputs, 2, -1)[0]), memory
        return squashed_sample(outputs, noise)[0], memory
