"""Fits the actor-critic's policy to demonstrated actions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canter.agents.actor_critic.network import (
    PolicyActor,
    PolicyHead,
    Trunk,
    make_policy,
    make_trunk,
)
from canter.agents.protocol import Agent, Context
from canter.data.replay import Demos, take
from canter.nets.preprocessing import Preprocessor
from canter.rl import schedules
from canter.rl.distributions import Distribution, Gaussian, describe
from canter.rl.moments import weighted_mean

LEAST_VARIANCE = 1e-8


class State(NamedTuple):
    network: tuple[Trunk, PolicyHead]
    optimizer: Any
    preprocessor: Preprocessor


def cloning_losses(choices: Distribution, action: jax.Array) -> tuple[jax.Array, jax.Array]:
    """What is minimised, and the part of it that is logged.

    A Gaussian's mean has the squared error, so its gradient does not grow as the noise shrinks.
    The noise is fitted to those errors, and only matters when the policy samples.
    """
    if not isinstance(choices, Gaussian):
        return (loss := -choices.log_probability(action)), loss
    squares = (choices.mean - action) ** 2
    spread = (jax.lax.stop_gradient(squares) + LEAST_VARIANCE) * jnp.exp(-2 * choices.log_std)
    return jnp.sum(squares + choices.log_std + 0.5 * spread, -1), squares.sum(-1)


class BCAgent(Agent):
    @property
    def memory_size(self) -> int:
        return self.settings.memory_size if self.settings.recurrent else 0

    def init(self, key: jax.Array) -> State:
        trunk = make_trunk(self.spec, self.settings, key)
        network = trunk, make_policy(self.spec, self.settings, trunk.size, key)
        preprocessor = Preprocessor(self.spec, self.settings)
        return State(network, optax.scale_by_adam().init(network), preprocessor)

    def meet(self, state: State, demos: Demos) -> State:
        seen = demos.read(demos.sample()).observation
        return state._replace(preprocessor=state.preprocessor.fixed_to(seen))

    def actor(self, state: State) -> PolicyActor:
        return PolicyActor(state.preprocessor, *state.network)

    def describe(self, state: State) -> str:
        stages = [*state.network[0].describe(state.preprocessor), self.settings.describe_hidden()]
        count = sum(leaf.size for leaf in jax.tree.leaves(state.network))
        return f"{' > '.join(stages)} ({count:,} weights)"

    def inspect(self, state: State, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        outputs = self.actor(state).think(observation, memory)[1]
        return describe(state.network[1].choices(outputs, mask), self.spec.action)

    def study(self, state: State, context: Context) -> tuple[State, dict[str, Any]]:
        settings, demos = self.settings, context.demos
        before, length = (
            (settings.burn_in, settings.window_length) if settings.recurrent else (0, 1)
        )
        starts = demos.uniform(jax.random.bits(context.key, (settings.batch_size,), jnp.uint32))
        where = demos.window(starts, -before, length)
        seen, rows = demos.read(where), demos.read(where[before:])

        def loss(network: tuple[Trunk, PolicyHead]) -> Any:
            trunk, policy = network
            encoded = trunk.encoder(state.preprocessor(seen.observation))
            features = trunk.recall(encoded, seen.first, self.blank_memory(len(starts)))[before:]
            choices = policy.choices(policy.tower(features), rows.mask)
            losses = cloning_losses(choices, take(demos.action, where[before:]))
            return tuple(weighted_mean(jnp.where(rows.last, 0.0, x), ~rows.last) for x in losses)

        gradient, error = jax.grad(loss, has_aux=True)(state.network)
        direction, optimizer = optax.scale_by_adam().update(gradient, state.optimizer)
        rate = settings.learning_rate * schedules.factor(
            settings.learning_rate_schedule, context.progress
        )
        network = jax.tree.map(lambda weight, x: weight - rate * x, state.network, direction)
        return State(network, optimizer, state.preprocessor), {"loss": error, "learning_rate": rate}
