"""The on-policy update that PPO, A2C and option-critic share: estimate, then fit."""

import abc
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from canter import devices
from canter.agents.actor_critic.fitting import Batch, Fitting, Metrics
from canter.agents.actor_critic.network import Network, PolicyHead
from canter.agents.actor_critic.objectives import ClippedObjective, PlainObjective
from canter.agents.actor_critic.units import rescale, unit
from canter.agents.protocol import Agent, Context
from canter.nets.layers import Tower
from canter.nets.preprocessing import Preprocessor
from canter.rl import schedules
from canter.rl.distributions import Distribution
from canter.rl.gradients import clip_by_norm
from canter.rl.moments import Moments, explained_variance, over, standardize, weighted_mean
from canter.rows import Rollout
from canter.settings import divisor_near

# With fewer rows between their meetings, a second core costs more than it saves: rows per update
# where actor and critic take a core each, and per minibatch where its halves do.
ROWS_FOR_TWO_LANES, ROWS_FOR_TWO_TASKS = 2048, 128
PIECE_NUMBERS = 2**20  # Observed numbers whose convolutions still fit in a CPU's cache.


class State(NamedTuple):
    network: Network
    optimizers: tuple[Any, ...]  # One for each group of weights that is clipped together.
    preprocessor: Preprocessor
    returns: Moments | None  # The critic's unit, under `normalize_values`.
    rewards: Any  # Their statistics, under `normalize_rewards`.
    own: Any = None  # What else a subclass carries.


class Thoughts(NamedTuple):
    """What acting attaches to a row."""

    outputs: jax.Array  # Of the policy's tower.
    features: Any  # Of the trunk, if it has weights.
    own: Any = None


class OnPolicyAgent(Agent):
    """A trunk, a policy and a critic. Subclasses act, and say what the outputs stand for."""

    @abc.abstractmethod
    def estimate(self, state: State, rollout: Rollout) -> tuple[State, Batch, Metrics]:
        """Finds advantages, and passes them to `make_batch`. Extras have T + 1 features."""

    def choices(self, policy: PolicyHead, outputs: jax.Array, mask: Any, own: Any) -> Distribution:
        return policy.choices(outputs, mask)

    def predictions(self, outputs: jax.Array, batch: Batch) -> jax.Array:
        """Those of the critic's outputs that the batch has targets for."""
        return outputs[..., 0]

    def further_losses(self, policy: PolicyHead, outputs: jax.Array, batch: Batch) -> Metrics:
        """Terms on the policy tower's outputs, per row and by name. The loss adds each."""
        return {}

    def scaling(self) -> optax.GradientTransformation:
        return self.objective.scaling()

    def clip(self, gradient: Any) -> jax.Array:
        return clip_by_norm(ravel_pytree(gradient)[0], self.settings.max_grad_norm)

    @property
    def objective(self) -> ClippedObjective | PlainObjective:
        return (ClippedObjective if self.settings.clipped else PlainObjective)(self.settings)

    @property
    def trunk_memory(self) -> int:
        """The numbers at the end of the memory that are the GRU's."""
        return self.settings.memory_size if self.settings.recurrent else 0

    @property
    def memory_size(self) -> int:
        return self.trunk_memory

    @property
    def has_pictures(self) -> bool:
        return any(map(self.settings.picture, self.spec.observations))

    @property
    def shares_weights(self) -> bool:
        return self.settings.recurrent or self.has_pictures or bool(self.settings.encoder)

    @property
    def apart(self) -> bool:
        """Whether actor and critic learn independently."""
        return self.settings.clip_towers_apart and not self.shares_weights

    @property
    def pieces(self) -> tuple[int, int]:
        """How a minibatch is cut: into tasks for separate cores, and each of those into pieces."""
        if not (self.shares_weights and devices.on_cpu()):
            return 1, 1
        rows = self.settings.num_envs * self.rollout_length // self.objective.passes[1]
        items = rows // self.rollout_length if self.settings.recurrent else rows
        # Lanes act on one core. With images and a single pass, that is too much of the work.
        acts_much = self.objective.passes[0] == 1 and self.settings.sees_an_image(self.spec)
        tasks = 2 if items % 2 == 0 and rows >= ROWS_FOR_TWO_TASKS and not acts_much else 1
        numbers = rows * sum(math.prod(entry.space.shape) for entry in self.spec.observations)
        return tasks, divisor_near(items // tasks, numbers / tasks / PIECE_NUMBERS)

    @property
    def lanes(self) -> int:
        rows = self.objective.passes[0] * self.settings.num_envs * self.rollout_length
        return 2 if self.apart and rows >= ROWS_FOR_TWO_LANES else self.pieces[0]

    @property
    def divides(self) -> bool:
        return True

    def first_state(self, network: Network, rewards: Any, own: Any = None) -> State:
        groups = (network.policy, network.critic) if self.apart else (network,)
        return State(
            network,
            tuple(self.scaling().init(ravel_pytree(group)[0]) for group in groups),
            Preprocessor(self.spec, self.settings),
            Moments.empty() if self.settings.normalize_values else None,
            rewards,
            own,
        )

    def describe(self, state: State) -> str:
        stages = state.network.trunk.describe(state.preprocessor)
        stages += [f"actor and critic, {self.settings.describe_hidden()}"]
        count = sum(leaf.size for leaf in jax.tree.leaves(state.network))
        return f"{' > '.join(stages)} ({count:,} weights)"

    def learn(self, state: State, rollout: Rollout, context: Context) -> tuple[State, Metrics]:
        acted_on = jax.tree.map(lambda x: x[:-1], rollout.rows.observation)
        updated = state.preprocessor.update(acted_on, rollout.real)
        # Learning sees observations as acting did. Only the first rollout, which the uniform
        # initial policy played, had no statistics yet.
        ready = state.preprocessor.ready
        seen_by = jax.tree.map(functools.partial(jnp.where, ready), state.preprocessor, updated)
        state = state._replace(preprocessor=seen_by)
        rollout = rollout._replace(memory=rollout.memory[:, self.memory_size - self.trunk_memory :])
        outputs, features = self._recall(state, rollout, ready)
        thoughts = Thoughts(outputs, features, rollout.extras.own)
        state, batch, metrics = self.estimate(state, rollout._replace(extras=thoughts))
        state, losses = self._improve(state, batch, features[:-1], rollout.memory, context)
        return state._replace(preprocessor=updated), losses | metrics

    def _recall(self, state: State, rollout: Rollout, valid: Any) -> tuple[jax.Array, jax.Array]:
        """The policy's T outputs and the trunk's T + 1. Those from acting serve, if `valid`."""
        trunk, rows = state.network.trunk, rollout.rows

        def encode(observation: tuple[jax.Array, ...]) -> jax.Array:
            return trunk.encoder(state.preprocessor(observation))

        def features_of(ticks: slice, memory: jax.Array) -> jax.Array:
            seen = jax.tree.map(lambda x: x[ticks], rows.observation)
            # Pictures go a tick at a time, or their patches would take gigabytes.
            encoded = jax.lax.map(encode, seen) if self.has_pictures else encode(seen)
            return trunk.recall(encoded, rows.first[ticks], memory)

        def again() -> tuple[jax.Array, jax.Array | None]:
            features = features_of(slice(-1), rollout.memory)
            return state.network.policy.tower(features), features if self.shares_weights else None

        outputs, features = jax.lax.cond(valid, lambda: rollout.extras[:2], again)
        if features is None:
            return outputs, features_of(slice(None), rollout.memory)
        return outputs, jnp.concatenate([features, features_of(slice(-1, None), features[-1])])

    def values(self, state: State, outputs: jax.Array) -> jax.Array:
        """The discounted returns that the critic's outputs stand for."""
        return state.returns.mean + unit(state.returns) * outputs if state.returns else outputs

    def make_batch(
        self, state: State, rollout: Rollout, value: jax.Array, advantage: jax.Array
    ) -> tuple[State, Batch, Metrics]:
        """Puts advantages and targets in the critic's unit. They stay fixed through the update."""
        weight, target = rollout.real.astype(jnp.float32), value + advantage
        metrics = {"value": weighted_mean(value, weight)}
        if old := state.returns:
            new = old.update(target, weight)
            critic = rescale(state.network.critic, old, new)
            state = state._replace(returns=new, network=state.network._replace(critic=critic))
            value, target = (weight * over(x - new.mean, unit(new)) for x in (value, target))
            advantage = over(advantage, unit(new))
        metrics["explained_variance"] = explained_variance(value, target, weight)
        if self.settings.normalize_advantages:
            advantage = standardize(advantage, weight)
        seen, (outputs, _, own) = jax.tree.map(lambda x: x[:-1], rollout.rows), rollout.extras
        old_policy = self.choices(state.network.policy, outputs, seen.mask, own)
        fixed = (weight, advantage, target, value, old_policy.log_probability(rollout.action))
        batch = Batch(seen.observation, seen.mask, seen.first, rollout.action, *fixed, own)
        return state, batch, metrics

    def _improve(
        self, state: State, batch: Batch, features: jax.Array, memory: jax.Array, context: Context
    ) -> tuple[State, Metrics]:
        settings, network, progress = self.settings, state.network, context.progress
        objective = self.objective
        entropy_coef = settings.entropy_coef * schedules.factor(settings.entropy_schedule, progress)

        def actor_loss(policy: PolicyHead, batch: Batch, features: jax.Array) -> Any:
            outputs = policy.tower(features)
            choices = self.choices(policy, outputs, batch.mask, batch.own)
            rows = objective.policy_losses(choices.log_probability(batch.action), batch, progress)
            further = self.further_losses(policy, outputs, batch)
            rows |= {"entropy": choices.entropy(), **further}
            means = {name: weighted_mean(value, batch.weight) for name, value in rows.items()}
            loss = 0 if settings.aux_loss_only else means["policy_loss"]
            loss += sum(means[name] for name in further)
            return loss - entropy_coef * means["entropy"], means

        def critic_loss(critic: Tower, batch: Batch, features: jax.Array) -> Any:
            values = self.predictions(critic(features), batch)
            rows = objective.value_losses(values, batch, progress)
            loss = weighted_mean(rows, batch.weight)
            return settings.value_coef * loss, {"value_loss": loss}

        def joint_loss(network: Network, batch: Batch, start: jax.Array | None) -> Any:
            encoded = network.trunk.encoder(state.preprocessor(batch.observation))
            features = network.trunk.recall(
                encoded, batch.first, None if start is None else start[0]
            )
            first, actor_metrics = actor_loss(network.policy, batch, features)
            second, critic_metrics = critic_loss(network.critic, batch, features)
            return first + second, actor_metrics | critic_metrics

        fit = Fitting(
            self.scaling(),
            settings.learning_rate * schedules.factor(settings.learning_rate_schedule, progress),
            self.clip,
            *objective.passes,
            sequences=settings.recurrent,
            pieces=self.pieces,
            context=context,
        ).run
        if not self.apart:
            data = (batch, memory[None] if settings.recurrent else None)
            network, optimizer, metrics = fit(joint_loss, network, state.optimizers[0], data)
            return state._replace(network=network, optimizers=(optimizer,)), metrics

        (policy, first, metrics), (critic, second, critic_metrics) = context.side_by_side(
            lambda: fit(actor_loss, network.policy, state.optimizers[0], (batch, features)),
            lambda: fit(critic_loss, network.critic, state.optimizers[1], (batch, features)),
        )
        norm = jnp.hypot(metrics["gradient_norm"], critic_metrics["gradient_norm"])
        network = Network(network.trunk, policy, critic)
        state = state._replace(network=network, optimizers=(first, second))
        return state, metrics | critic_metrics | {"gradient_norm": norm}
