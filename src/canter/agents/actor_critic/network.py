"""The actor-critic's network: a shared trunk, then a tower each for the policy and the value."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.agents.actor_critic.settings import ActorCritic
from canter.agents.protocol import Actor
from canter.nets.encoders import Encoder
from canter.nets.gru import GRU
from canter.nets.layers import Tower
from canter.nets.preprocessing import Preprocessor
from canter.nets.settings import NetworkSettings
from canter.rl import distributions
from canter.spaces import Box, EnvSpec


class Trunk(eqx.Module):
    """The encoder and the optional memory. For vectors without memory it has no weights."""

    encoder: Encoder
    gru: GRU | None

    @property
    def size(self) -> int:
        return len(self.gru.weight) if self.gru else self.encoder.size

    def describe(self, preprocessor: Preprocessor) -> list[str]:
        return self.encoder.describe(preprocessor) + [f"GRU {self.size}"] * bool(self.gru)

    def step(self, inputs: tuple[jax.Array, ...], memory: jax.Array) -> tuple[jax.Array, jax.Array]:
        """One row's features, and the next memory."""
        features = self.encoder(inputs)
        if self.gru:
            features = memory = self.gru.step(features, memory)
        return features, memory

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


def make_trunk(spec: EnvSpec, settings: NetworkSettings, key: jax.Array) -> Trunk:
    encoder, gru_key = (
        Encoder(spec, settings, jax.random.fold_in(key, 0)),
        jax.random.fold_in(key, 1),
    )
    return Trunk(
        encoder, GRU(encoder.size, settings.memory_size, gru_key) if settings.recurrent else None
    )


def make_policy(
    spec: EnvSpec, settings: Any, inputs: int, key: jax.Array, outputs: int | None = None
) -> PolicyHead:
    """By default, its tower has the `outputs` of one distribution."""
    actions = distributions.output_size(spec)
    sizes = [inputs, *settings.hidden_sizes, outputs or actions]
    tower = Tower(sizes, settings.activation, 0.01, jax.random.fold_in(key, 2))
    log_std = jnp.full(actions, getattr(settings, "initial_log_std", 0), jnp.float32)
    return PolicyHead(tower, log_std if isinstance(spec.action, Box) else None, spec)


def make_network(
    spec: EnvSpec,
    settings: ActorCritic,
    key: jax.Array,
    outputs: int | None = None,
    values: int = 1,
) -> Network:
    trunk = make_trunk(spec, settings, key)
    sizes = [trunk.size, *(settings.hidden_sizes or ()), values]
    critic = Tower(sizes, settings.activation, 1.0, jax.random.fold_in(key, 3))
    return Network(trunk, make_policy(spec, settings, trunk.size, key, outputs), critic)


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
        features, memory = self.trunk.step(self.preprocessor(observation), memory)
        return features, self.policy.tower(features), memory
