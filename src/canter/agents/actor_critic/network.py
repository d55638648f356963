"""The actor-critic's network: a shared trunk, then a tower each for the policy and the value."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.agents.actor_critic.settings import ActorCritic
from canter.agents.protocol import Actor
from canter.nets.encoders import Encoder, Preprocessor
from canter.nets.gru import GRU
from canter.nets.layers import Tower
from canter.rl import distributions
from canter.spaces import Box, EnvSpec


class Trunk(eqx.Module):
    """The encoder and the optional memory. For vectors without memory it has no weights."""

    encoder: Encoder
    gru: GRU | None

    def recall(self, features: jax.Array, first: Any, memory: Any) -> jax.Array:
        """Passes a sequence of encoded rows [T, N, size] through the memory, if there is one."""
        return self.gru.unroll(features, first, memory) if self.gru else features


class PolicyHead(eqx.Module):
    tower: Tower
    log_std: jax.Array | None
    spec: EnvSpec = eqx.field(static=True)

    def choices(self, outputs: jax.Array, mask: jax.Array | None) -> distributions.Distribution:
        """The distribution that the tower's outputs stand for."""
        return distributions.distribution(self.spec, outputs, self.log_std, mask)


class Network(NamedTuple):
    trunk: Trunk
    policy: PolicyHead
    critic: Tower


def make_network(
    spec: EnvSpec,
    settings: ActorCritic,
    key: jax.Array,
    outputs: int | None = None,
    values: int = 1,
) -> Network:
    """By default, the policy's tower has the `outputs` of one distribution."""
    keys = [jax.random.fold_in(key, index) for index in range(4)]
    encoder = Encoder(spec, settings, keys[0])
    gru = GRU(encoder.size, settings.memory_size, keys[1]) if settings.recurrent else None
    sizes = [settings.memory_size if gru else encoder.size, *(settings.hidden_sizes or ())]
    actions = distributions.output_size(spec)
    tower = Tower([*sizes, outputs or actions], settings.activation, 0.01, keys[2])
    log_std = jnp.full(actions, settings.initial_log_std, jnp.float32)
    policy = PolicyHead(tower, log_std if isinstance(spec.action, Box) else None, spec)
    critic = Tower([*sizes, values], settings.activation, 1.0, keys[3])
    return Network(Trunk(encoder, gru), policy, critic)


class PolicyActor(Actor):
    preprocessor: Preprocessor
    trunk: Trunk
    policy: PolicyHead

    def act(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Any,
    ) -> tuple[jax.Array, jax.Array]:
        _, outputs, memory = self.think(observation, memory)
        choices = self.policy.choices(outputs, mask)
        return choices.mode() if noise is None else choices.sample(noise), memory

    def think(self, observation: tuple[jax.Array, ...], memory: jax.Array) -> tuple[jax.Array, ...]:
        """The trunk's and the policy tower's outputs, and the next memory."""
        features = self.trunk.encoder(self.preprocessor(observation))
        if self.trunk.gru:
            features = memory = self.trunk.gru.step(features, memory)
        return features, self.policy.tower(features), memory
