"""An agent of your own: PQN (Gallici et al., 2024), which has no replay and no target network.

canter train pqn:PQN CartPole-v1
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

import canter
from canter.nets.layers import Tower
from canter.nets.preprocessing import Preprocessor, flat_size
from canter.nets.settings import ObservationSettings
from canter.rl.minibatches import shuffled_splits
from canter.rl.moments import weighted_mean
from canter.rl.returns import generalized_advantages
from canter.rl.values import allowed, epsilon_greedy
from canter.rows import Rollout
from canter.spaces import Choice, EnvSpec

EPOCHS, MINIBATCHES, LAST_EPSILON = 4, 8, 0.05
ADAM = optax.chain(optax.clip_by_global_norm(10), optax.scale_by_adam())


@dataclass(frozen=True, kw_only=True)
class PQN(canter.Algorithm):
    """For Discrete actions, with or without masks."""

    views: ClassVar[tuple[canter.View, ...]] = (canter.View("Errors of Q", ("td_loss",)),)

    rollout_length: int = canter.setting(32, "Steps per environment between updates.", at_least=8)
    learning_rate: float = canter.setting(1e-3, "Adam's first step size.", above=0)
    discount: float = canter.setting(0.98, "Weight of later rewards.", at_least=0, at_most=1)
    trace_decay: float = canter.setting(0.9, "The lambda of Q(lambda).", at_least=0, at_most=1)

    def build(self, spec: EnvSpec) -> canter.Agent:
        if not isinstance(spec.action, Choice) or spec.action.shape:
            raise canter.UsageError(f"PQN needs Discrete actions, not {spec.action}. Use ppo.")
        return PQNAgent(self, spec)


class Greedy(canter.Actor):
    preprocessor: Preprocessor
    tower: Tower

    def values(self, observation: Any, mask: Any) -> jax.Array:
        return allowed(self.tower(jnp.concatenate(self.preprocessor(observation), -1)), mask)

    def act(
        self, observation: Any, mask: Any, memory: Any, noise: Any, epsilon: Any = LAST_EPSILON
    ) -> Any:
        q = self.values(observation, mask)
        action = q.argmax(-1) if noise is None else epsilon_greedy(q, mask, noise, epsilon)
        return action[:, None], memory


class PQNAgent(canter.Agent):
    """Its state is the actor, and the optimiser's."""

    def init(self, key: jax.Array) -> Any:
        sizes = [sum(map(flat_size, self.spec.observations)), 64, 64, self.spec.mask_size]
        tower = Tower(sizes, "relu", 0.1, key).with_layer_norm()
        preprocessor = Preprocessor(self.spec, ObservationSettings(image_layout="flat"))
        return Greedy(preprocessor, tower), ADAM.init(tower)

    def actor(self, state: Any) -> Greedy:
        return state[0]

    def inspect(self, state: Any, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        return {"q_values": state[0].values(observation, mask)}

    def noise(self, key: jax.Array, batch_shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, (*batch_shape, self.spec.mask_size + 1))

    def act(self, state: Any, rows: Any, memory: Any, noise: Any, progress: Any) -> Any:
        epsilon = jnp.maximum(1 - 5 * progress, LAST_EPSILON)
        return *state[0].act(rows.observation, rows.mask, memory, noise, epsilon), None

    def learn(self, state: Any, rollout: Rollout, context: canter.Context) -> tuple[Any, Any]:
        (actor, optimizer), settings, rows = state, self.settings, rollout.rows
        seen = jax.tree.map(lambda x: x[:-1], rows.observation)
        preprocessor = actor.preprocessor.update(seen, rollout.real)
        best = Greedy(preprocessor, actor.tower).values(rows.observation, rows.mask).max(-1)
        best = jnp.where(rows.terminal, 0.0, best)
        targets = best[:-1] + generalized_advantages(
            best, rows.reward, rows.last, rows.terminal, settings.discount, settings.trace_decay
        )
        data = (seen, rollout.action, targets, rollout.real)
        data = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), data)

        def loss(tower: Tower, observation: Any, action: Any, target: Any, real: Any) -> jax.Array:
            q = jnp.take_along_axis(
                Greedy(preprocessor, tower).values(observation, None), action, 1
            )
            return weighted_mean((q[:, 0] - target) ** 2, real)

        def step(carry: Any, indices: jax.Array) -> Any:
            batch = jax.tree.map(lambda x: x[indices], data)
            error, gradient = jax.value_and_grad(loss)(carry[0], *batch)
            direction, optimizer = ADAM.update(gradient, carry[1])
            rate = settings.learning_rate * (1 - context.progress)
            return (optax.tree.add_scale(carry[0], -rate, direction), optimizer), error

        order = shuffled_splits(context.key, targets.size, MINIBATCHES, EPOCHS)
        (tower, optimizer), errors = jax.lax.scan(step, (actor.tower, optimizer), order)
        return (Greedy(preprocessor, tower), optimizer), {"td_loss": errors.mean()}
