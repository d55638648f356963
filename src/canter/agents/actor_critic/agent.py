"""The on-policy update that PPO and A2C share: estimate, then fit."""

import abc
import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from canter import devices
from canter.agents.actor_critic.fitting import Fitting, Metrics
from canter.agents.actor_critic.network import Network, PolicyActor, PolicyHead, make_network
from canter.agents.protocol import Agent, Context
from canter.nets.encoders import Preprocessor
from canter.nets.layers import Tower
from canter.rl import schedules
from canter.rl.moments import Moments, explained_variance, over, standardize, weighted_mean
from canter.rl.returns import RewardScaler, generalized_advantages
from canter.rows import Rollout, TimeStep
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
    rewards: RewardScaler | None


class Batch(NamedTuple):
    """Rows to learn from: [rows, ...], or [T, environments, ...] for a recurrent network."""

    observation: tuple[jax.Array, ...]
    mask: jax.Array | None
    first: jax.Array
    action: jax.Array
    weight: jax.Array  # 0 for a reset, which is not a step.
    advantage: jax.Array
    target: jax.Array  # This and the next are in the critic's unit.
    old_value: jax.Array
    old_log_probability: jax.Array


class ActorCriticAgent(Agent):
    """Subclasses give the objective, the optimiser and the number of passes."""

    @property
    @abc.abstractmethod
    def passes(self) -> tuple[int, int]:
        """Epochs, and minibatches in each."""

    @abc.abstractmethod
    def scaling(self) -> optax.GradientTransformation: ...

    @abc.abstractmethod
    def policy_losses(
        self, log_probability: jax.Array, batch: Batch, progress: jax.Array
    ) -> Metrics:
        """Per row: `policy_loss`, and any diagnostics."""

    @abc.abstractmethod
    def value_losses(self, value: jax.Array, batch: Batch, progress: jax.Array) -> jax.Array: ...

    @property
    def memory_size(self) -> int:
        return self.settings.memory_size if self.settings.recurrent else 0

    @property
    def has_pictures(self) -> bool:
        return any(map(self.settings.picture, self.spec.observations))

    @property
    def shares_weights(self) -> bool:
        return self.settings.recurrent or self.has_pictures

    @property
    def apart(self) -> bool:
        """Whether actor and critic learn independently."""
        return self.settings.clip_towers_apart and not self.shares_weights

    @property
    def pieces(self) -> tuple[int, int]:
        """How a minibatch is cut: into tasks for separate cores, and each of those into pieces."""
        if not (self.shares_weights and devices.on_cpu()):
            return 1, 1
        rows = self.settings.num_envs * self.rollout_length // self.passes[1]
        items = rows // self.rollout_length if self.settings.recurrent else rows
        tasks = 2 if items % 2 == 0 and rows >= ROWS_FOR_TWO_TASKS else 1
        numbers = rows * sum(math.prod(entry.space.shape) for entry in self.spec.observations)
        return tasks, divisor_near(items // tasks, numbers / tasks / PIECE_NUMBERS)

    @property
    def lanes(self) -> int:
        rows = self.passes[0] * self.settings.num_envs * self.rollout_length
        return 2 if self.apart and rows >= ROWS_FOR_TWO_LANES else self.pieces[0]

    def init(self, key: jax.Array) -> State:
        settings = self.settings
        network = make_network(self.spec, settings, key)
        groups = (network.policy, network.critic) if self.apart else (network,)
        return State(
            network,
            tuple(self.scaling().init(ravel_pytree(group)[0]) for group in groups),
            Preprocessor(self.spec, settings),
            Moments.empty() if settings.normalize_values else None,
            RewardScaler.empty(settings.num_envs) if settings.normalize_rewards else None,
        )

    def actor(self, state: State) -> PolicyActor:
        return PolicyActor(state.preprocessor, state.network.trunk, state.network.policy)

    def act(
        self, state: State, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        features, outputs, memory = self.actor(state).think(rows.observation, memory)
        action = state.network.policy.choices(outputs, rows.mask).sample(noise)
        return action, memory, (outputs, features if self.shares_weights else None)

    def describe(self, state: State) -> str:
        settings = self.settings
        stages = state.network.trunk.encoder.describe(state.preprocessor)
        stages += [f"GRU {settings.memory_size}"] * settings.recurrent
        hidden = "x".join(map(str, settings.hidden_sizes))
        stages += [f"actor and critic, {f'{hidden} {settings.activation}' if hidden else 'linear'}"]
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
        outputs, features = self._recall(state, rollout, ready)
        state, batch, metrics = self._estimate(state, rollout._replace(extras=outputs), features)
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

        outputs, features = jax.lax.cond(valid, lambda: rollout.extras, again)
        if features is None:
            return outputs, features_of(slice(None), rollout.memory)
        return outputs, jnp.concatenate([features, features_of(slice(-1, None), features[-1])])

    def values(self, state: State, features: jax.Array) -> jax.Array:
        """The critic's estimates of the discounted return."""
        output = state.network.critic(features)[..., 0]
        return state.returns.mean + _unit(state.returns) * output if state.returns else output

    def _estimate(
        self, state: State, rollout: Rollout, features: jax.Array
    ) -> tuple[State, Batch, Metrics]:
        """Advantages and targets, which stay fixed through the update."""
        settings, rows = self.settings, rollout.rows
        weight, rewards = rollout.real.astype(jnp.float32), rows.reward
        if state.rewards:
            scaler = state.rewards.update(rewards[1:], rows.first[1:], settings.discount)
            state, rewards = state._replace(rewards=scaler), scaler.scale(rewards)
        values = self.values(state, features)
        advantage = generalized_advantages(
            values, rewards, rows.last, rows.terminal, settings.discount, settings.gae_lambda
        )
        value, target = values[:-1], values[:-1] + advantage
        metrics = {"value": weighted_mean(value, weight)}
        if old := state.returns:
            new = old.update(target, weight)
            critic = _rescale(state.network.critic, old, new)
            state = state._replace(returns=new, network=state.network._replace(critic=critic))
            value, target = (weight * over(x - new.mean, _unit(new)) for x in (value, target))
            advantage = over(advantage, _unit(new))
        metrics["explained_variance"] = explained_variance(value, target, weight)
        if settings.normalize_advantages:
            advantage = standardize(advantage, weight)
        seen = jax.tree.map(lambda x: x[:-1], rows)
        old_policy = state.network.policy.choices(rollout.extras, seen.mask)
        fixed = (weight, advantage, target, value, old_policy.log_probability(rollout.action))
        return (
            state,
            Batch(seen.observation, seen.mask, seen.first, rollout.action, *fixed),
            metrics,
        )

    def _improve(
        self, state: State, batch: Batch, features: jax.Array, memory: jax.Array, context: Context
    ) -> tuple[State, Metrics]:
        settings, network, progress = self.settings, state.network, context.progress
        entropy_coef = settings.entropy_coef * schedules.factor(settings.entropy_schedule, progress)

        def actor_loss(policy: PolicyHead, batch: Batch, features: jax.Array) -> Any:
            choices = policy.choices(policy.tower(features), batch.mask)
            rows = self.policy_losses(choices.log_probability(batch.action), batch, progress)
            rows["entropy"] = choices.entropy()
            means = {name: weighted_mean(value, batch.weight) for name, value in rows.items()}
            loss = 0 if settings.aux_loss_only else means["policy_loss"]
            return loss - entropy_coef * means["entropy"], means

        def critic_loss(critic: Tower, batch: Batch, features: jax.Array) -> Any:
            rows = self.value_losses(critic(features)[..., 0], batch, progress)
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
            settings.max_grad_norm,
            *self.passes,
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


def _unit(returns: Moments) -> jax.Array:
    """The deviation, with a floor that keeps rounding errors in constant returns small."""
    return returns.deviation + 1e-4 * jnp.abs(returns.mean)


def _rescale(critic: Tower, old: Moments, new: Moments) -> Tower:
    """Changes the critic's unit without changing its estimates (van Hasselt et al., 2016).

    The first unit is adopted as it is, so the critic starts out around the first mean return.
    """
    had_one = old.samples > 0
    ratio = jnp.where(had_one, _unit(old) / _unit(new), 1.0)
    shift = jnp.where(had_one, (old.mean - new.mean) / _unit(new), 0.0)
    weight, bias = critic.layers[-1].weight * ratio, critic.layers[-1].bias * ratio + shift
    return eqx.tree_at(lambda c: (c.layers[-1].weight, c.layers[-1].bias), critic, (weight, bias))
