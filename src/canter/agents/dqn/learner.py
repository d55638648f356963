"""One Q-learner: its networks, its statistics and its optimiser. It keeps no data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canter.agents.bursts import when
from canter.agents.dqn.network import QActor, QNetwork, make_network
from canter.agents.dqn.objective import Objective, Opinion, pick
from canter.agents.replay.agent import look
from canter.agents.replay.experience import Batch
from canter.nets import noisy
from canter.nets.preprocessing import Preprocessor
from canter.rl import schedules
from canter.rl.gradients import clip_by_norm
from canter.rl.moments import Moments, observe_rewards, reward_unit
from canter.rows import Rollout
from canter.spaces import EnvSpec

FLAT_WEIGHTS = 50_000  # Up to here, the optimiser is faster on all weights as one vector.

type Judged = tuple[Opinion, Callable[[jax.Array], Any]]


class LearnerState(NamedTuple):
    network: QNetwork
    target: QNetwork
    optimizer: Any
    preprocessor: Preprocessor
    rewards: Moments | None  # Of those that are not zero.


class Report(NamedTuple):
    """For each step of a batch."""

    loss: jax.Array
    error: jax.Array
    value: jax.Array  # Of the action taken, in the rewards' own units.


@dataclass(frozen=True)
class Learner:
    """The fields after `settings` are those in which two learners of one run may differ."""

    spec: EnvSpec
    settings: Any
    objective: Objective
    hidden_sizes: tuple[int, ...]
    optimizer: str
    learning_rate: jax.Array
    optimizer_epsilon: jax.Array
    fixed_layers: int = 0  # The first so many get no gradient.
    memory_slot: int = 0  # Its place among the learners whose memories are stored side by side.

    @property
    def support(self) -> jax.Array | None:
        if self.objective.values != "categorical":
            return None
        return jnp.linspace(self.settings.value_min, self.settings.value_max, self.settings.atoms)

    def scaling(self, network: Any) -> optax.GradientTransformation:
        if self.optimizer == "adam":
            scaling = optax.scale_by_adam(eps=self.optimizer_epsilon)
        else:
            scaling = optax.scale_by_stddev(0.95, self.optimizer_epsilon)
        small = sum(leaf.size for leaf in jax.tree.leaves(network)) <= FLAT_WEIGHTS
        return optax.flatten(scaling) if small else scaling

    def init(self, key: jax.Array) -> LearnerState:
        settings = self.settings
        atoms = 1 if self.objective.values == "scalar" else settings.atoms
        network = make_network(self.spec, settings, self.hidden_sizes, atoms, key)
        return LearnerState(
            network,
            network,
            self.scaling(network).init(network.layers[self.fixed_layers :]),
            Preprocessor(self.spec, settings),
            Moments.empty() if settings.normalize_rewards else None,
        )

    def adopt_optimizer(self, state: LearnerState) -> Any:
        """The optimiser's state from a learner with no fixed layers, cut down to the free ones."""
        fixed = state.network.layers[: self.fixed_layers]
        skipped = sum(leaf.size for leaf in jax.tree.leaves(fixed))

        def cut(part: Any) -> Any:
            if isinstance(part, list):
                return part[self.fixed_layers :]
            return part[skipped:] if part.ndim else part

        return jax.tree.map(cut, state.optimizer, is_leaf=lambda part: isinstance(part, list))

    def actor(
        self, state: LearnerState, epsilon: jax.Array | float, noise: jax.Array | None = None
    ) -> QActor:
        network, epsilon = noisy.settle(state.network, noise), jnp.float32(epsilon)
        return QActor(
            state.preprocessor,
            network,
            self.support,
            reward_unit(state.rewards),
            epsilon,
            self.spec,
        )

    def observe(self, state: LearnerState, rollout: Rollout, enabled: Any = True) -> LearnerState:
        """Brings the statistics up to date."""
        real, rewards = rollout.real & enabled, rollout.rows.reward[1:]
        acted_on = jax.tree.map(lambda x: x[:-1], rollout.rows.observation)
        return state._replace(
            preprocessor=state.preprocessor.update(acted_on, real),
            rewards=observe_rewards(state.rewards, rewards, real),
        )

    def noise(self, state: LearnerState, key: jax.Array, shape: tuple[int, ...]) -> Any:
        size = noisy.noise_size(state.network)
        return jax.random.normal(key, (*shape, size), jnp.float32) if size else None

    def _look(
        self, network: QNetwork, preprocessor: Preprocessor, batch: Batch
    ) -> tuple[jax.Array, jax.Array]:
        """Atoms at the steps, and at the rows that they bootstrap from."""
        burn_in = self.settings.burn_in
        return look(network, network.head, preprocessor, batch, burn_in, self.memory_slot)

    def judge(self, state: LearnerState, batch: Batch, noise: jax.Array | None) -> Judged:
        """What it thinks, and the way from a gradient on `now` to one on its weights.

        `noise` has a row for the online network, and one for the target.
        """
        preprocessor, layers = state.preprocessor, state.network.layers
        online_noise, target_noise = (None, None) if noise is None else noise

        def online(free: list[Any]) -> tuple[jax.Array, jax.Array]:
            network = state.network.with_layers(layers[: self.fixed_layers] + free)
            return self._look(noisy.settle(network, online_noise), preprocessor, batch)

        now, back, ahead = jax.vjp(online, layers[self.fixed_layers :], has_aux=True)
        targets = self._look(noisy.settle(state.target, target_noise), preprocessor, batch)
        return Opinion(
            now, ahead, *targets, self.support, reward_unit(state.rewards)
        ), lambda g: back(g)[0]

    def assess(self, batch: Batch, own: Opinion, other: Opinion) -> tuple[jax.Array, Report]:
        """The loss's gradient on `own.now`."""

        def total(now: jax.Array) -> tuple[jax.Array, Any]:
            loss, error = self.objective.losses(self.settings, batch, own._replace(now=now), other)
            return jnp.sum(loss * self.objective.weights(batch)), (loss, error)

        slope, (loss, error) = jax.grad(total, has_aux=True)(own.now)
        return slope, Report(loss, error, own.mean(pick(own.now, batch.action)) * own.unit)

    def rate(self, progress: jax.Array) -> jax.Array:
        return self.learning_rate * schedules.factor(self.settings.learning_rate_schedule, progress)

    def improve(self, state: LearnerState, gradient: Any, progress: jax.Array) -> LearnerState:
        if limit := self.settings.max_grad_norm:
            gradient = clip_by_norm(gradient, limit)
        direction, optimizer = self.scaling(state.network).update(gradient, state.optimizer)
        layers, fixed, rate = state.network.layers, self.fixed_layers, self.rate(progress)
        moved = jax.tree.map(lambda old, x: old - rate * x, layers[fixed:], direction)
        network = state.network.with_layers(layers[:fixed] + moved)
        return state._replace(network=network, optimizer=optimizer)


def refresh_target(state: LearnerState, due: jax.Array) -> LearnerState:
    return state._replace(target=when(due, lambda _: state.network, state.target))
