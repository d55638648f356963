"""An agent of your own: REINFORCE, which gets seeds, resuming and policy files from Canter.

canter train reinforce:Reinforce CartPole-v1
"""

from dataclasses import dataclass
from typing import Any

import jax
import optax

import canter
from canter.nets.layers import Tower
from canter.rl.distributions import Categorical
from canter.rl.moments import standardize, weighted_mean
from canter.rl.returns import generalized_advantages
from canter.rows import Rollout
from canter.spaces import EnvSpec


@dataclass(frozen=True, kw_only=True)
class Reinforce(canter.Algorithm):
    """The plain policy gradient, for a vector observation and Discrete actions."""

    rollout_length: int = canter.setting(128, "Steps per environment between updates.", at_least=1)
    learning_rate: float = canter.setting(0.01, "Adam's step size.", above=0)
    discount: float = canter.setting(0.98, "Weight of later rewards.", at_least=0, at_most=1)

    def build(self, spec: EnvSpec) -> canter.Agent:
        return ReinforceAgent(self, spec)


class Network(canter.Actor):
    tower: Tower

    def choices(self, observation: tuple[jax.Array, ...]) -> Categorical:
        logits = self.tower(observation[0])
        return Categorical(logits, logits.shape[-1:])

    def act(self, observation: Any, mask: Any, memory: Any, noise: Any) -> tuple[Any, Any]:
        choices = self.choices(observation)
        return choices.mode() if noise is None else choices.sample(noise), memory


class ReinforceAgent(canter.Agent):
    def init(self, key: jax.Array) -> Any:
        sizes = [*self.spec.observations[0].space.shape, 32, self.spec.mask_size]
        network = Network(Tower(sizes, "tanh", 0.01, key))
        return network, optax.adam(self.settings.learning_rate).init(network)

    def actor(self, state: Any) -> Network:
        return state[0]

    def learn(self, state: Any, rollout: Rollout, context: canter.Context) -> tuple[Any, Any]:
        (network, optimizer), rows, real = state, rollout.rows, rollout.real
        no_values = 0 * rows.reward
        returns = generalized_advantages(
            no_values, rows.reward, rows.last, rows.terminal, self.settings.discount, 1.0
        )

        def loss(network: Network) -> jax.Array:
            choices = network.choices((rows.observation[0][:-1],))
            scores = choices.log_probability(rollout.action) * standardize(returns, real)
            return -weighted_mean(scores, real)

        value, gradient = jax.value_and_grad(loss)(network)
        change, optimizer = optax.adam(self.settings.learning_rate).update(gradient, optimizer)
        return (optax.apply_updates(network, change), optimizer), {"policy_loss": value}
