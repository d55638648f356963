"""The network of option-critic, and how it acts.

The policy's tower gives every option's action outputs and then every option's logit of stopping.
The critic gives every option's value.
"""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.agents.actor_critic.network import Network, PolicyActor, PolicyHead, make_network
from canter.agents.option_critic.settings import OptionCritic
from canter.agents.protocol import OptionActor
from canter.nets.layers import Tower, redraw
from canter.rl import distributions, options
from canter.spaces import EnvSpec

OPTION_MEMORY = 3  # The option, the steps that it has run, and its chance of having stopped.


class Decision(NamedTuple):
    values: jax.Array  # The critic's outputs.
    before: jax.Array  # The option that led to this row, or -1 if none was running.
    stop: jax.Array  # Whether it stopped here.
    option: jax.Array


def make_option_network(spec: EnvSpec, settings: OptionCritic, key: jax.Array) -> Network:
    """Every value starts at 0, and every chance of stopping at one half."""
    count, actions = settings.num_options, distributions.output_size(spec)
    trunk, policy, critic = make_network(spec, settings, key, count * (actions + 1), count)
    weight = policy.tower.layers[-1].weight
    if settings.weight_init == "xavier":
        parts = (trunk.encoder, policy.tower, critic)
        encoder, tower, critic = redraw(parts, "xavier", jax.random.fold_in(key, 4))
        trunk = eqx.tree_at(lambda t: t.encoder, trunk, encoder)
        policy = eqx.tree_at(lambda p: p.tower, policy, tower)
        bound = 6 / (count * math.sqrt(len(weight) + actions))  # As published.
        weight = bound * jax.random.uniform(jax.random.fold_in(key, 5), weight.shape, minval=-1)
    log_std = None if policy.log_std is None else jnp.tile(policy.log_std, count)
    tower = _ending_with(policy.tower, weight.at[:, -count:].set(0))
    critic = _ending_with(critic, jnp.zeros_like(critic.layers[-1].weight))
    if settings.hidden_sizes:  # Or a blank input and the zeros above would leave no gradient.
        spread = jnp.linspace(-1, 1, settings.hidden_sizes[0])
        critic = eqx.tree_at(lambda c: c.layers[0].bias, critic, spread)
    return Network(trunk, PolicyHead(tower, log_std, spec), critic)


def _ending_with(tower: Tower, weight: jax.Array) -> Tower:
    return eqx.tree_at(lambda t: t.layers[-1].weight, tower, weight)


def _count(policy: PolicyHead, outputs: jax.Array) -> int:
    return outputs.shape[-1] // (distributions.output_size(policy.spec) + 1)


def _outputs_of(policy: PolicyHead, outputs: jax.Array, option: jax.Array) -> jax.Array:
    return options.pick_each(outputs, option, _count(policy, outputs))


def stop_chance(
    policy: PolicyHead, outputs: jax.Array, gain: jax.Array, option: jax.Array
) -> jax.Array:
    return jax.nn.sigmoid(gain * _outputs_of(policy, outputs, option)[..., -1])


def choices_of(
    policy: PolicyHead, outputs: jax.Array, mask: jax.Array | None, option: jax.Array
) -> distributions.Distribution:
    """The action distribution of each row's option."""
    own, log_std = _outputs_of(policy, outputs, option)[..., :-1], policy.log_std
    log_std = None if log_std is None else log_std.reshape(-1, own.shape[-1])[option]
    return distributions.distribution(policy.spec, own, log_std, mask)


class Options(OptionActor):
    below: PolicyActor
    critic: Tower
    epsilon: jax.Array
    gain: jax.Array

    @property
    def count(self) -> int:
        return len(self.critic.layers[-1].bias)

    def running(self, memory: Any) -> tuple[Any, Any]:
        return memory[..., 0].astype("int32"), memory[..., 1].astype("int32")

    def survey(self, observation: Any, memory: Any) -> tuple[Any, Any]:
        policy, outputs = self.below.policy, self._think(observation, memory)[1]

        def of(option: jax.Array) -> tuple[jax.Array, jax.Array]:
            option = jnp.full(len(memory), option)
            action = choices_of(policy, outputs, None, option).mode()
            return action, stop_chance(policy, outputs, self.gain, option)

        return jax.vmap(of, out_axes=1)(jnp.arange(self.count))

    def _think(self, observation: tuple[jax.Array, ...], memory: jax.Array) -> Any:
        return self.below.think(observation, memory[:, OPTION_MEMORY:])

    def act(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Any,
    ) -> tuple[jax.Array, jax.Array]:
        return self.decide(observation, mask, memory, noise)[:2]

    def decide(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Any,
    ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array, Decision]:
        """The action, the next memory, the tower's and the trunk's outputs, and the decision.

        Without noise, an option stops once its chance of having stopped passes one half.
        """
        features, outputs, recalled = self._think(observation, memory)
        policy, values = self.below.policy, self.critic(features)
        before, age = self.running(memory)
        chance = stop_chance(policy, outputs, self.gain, before)
        stopped = 1 - (1 - memory[:, 2]) * (1 - chance)
        if noise is None:
            stop, wanted = stopped > 0.5, jnp.argmax(values, -1).astype(jnp.int32)
        else:
            noise, coins = noise
            stop = coins[:, 0] < chance
            wanted = options.choose(values, coins[:, 1], self.epsilon)
        stop &= age > 0
        stays = (age > 0) & ~stop
        option = jnp.where(stays, before, wanted)
        choices = choices_of(policy, outputs, mask, option)
        action = choices.mode() if noise is None else choices.sample(noise)
        held = jnp.stack([option, stays * age + 1, stays * stopped], -1, dtype=jnp.float32)
        memory = jnp.concatenate([held, recalled], -1)
        return (
            action,
            memory,
            outputs,
            features,
            Decision(values, jnp.where(age > 0, before, -1), stop, option),
        )
