"""The on-policy update that PPO and A2C share: estimate, then fit."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from canter.agents.actor_critic.network import Network, PolicyActor, PolicyHead, make_network
from canter.agents.protocol import Actor, Agent, Context
from canter.nets.encoders import Preprocessor
from canter.nets.layers import Tower
from canter.rl import schedules
from canter.rl.minibatches import shuffled_splits
from canter.rl.moments import Moments, explained_variance, standardize, weighted_mean
from canter.rl.returns import RewardScaler, generalized_advantages
from canter.rows import Rollout

Metrics = dict[str, jax.Array]

# Below this many rows per update, meeting between two cores costs more than the second saves.
ROWS_FOR_TWO_LANES = 2048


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
    old_log_probability: jax.Array | None = None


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
    def apart(self) -> bool:
        """Whether actor and critic learn independently."""
        shared = self.settings.recurrent or self.has_pictures
        return self.settings.clip_towers_apart and not shared

    @property
    def lanes(self) -> int:
        rows = self.passes[0] * self.settings.num_envs * self.rollout_length
        return 2 if self.apart and rows >= ROWS_FOR_TWO_LANES else 1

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

    def actor(self, state: State) -> Actor:
        return PolicyActor(state.preprocessor, state.network.trunk, state.network.policy)

    def describe(self, state: State) -> str:
        settings = self.settings
        parts = zip(state.preprocessor.pictures, state.network.trunk.encoder.parts, strict=True)
        stages = [f"{picture} > {encoder}" for picture, encoder in parts if picture]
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
        state = state._replace(preprocessor=state.preprocessor.or_if_empty(updated))
        features = self._features(state, rollout)
        state, batch, metrics = self._estimate(state, rollout, features)
        state, losses = self._improve(state, batch, features[:-1], rollout.memory, context)
        return state._replace(preprocessor=updated), losses | metrics

    def _features(self, state: State, rollout: Rollout) -> jax.Array:
        """The trunk's output for all T + 1 rows."""
        trunk, rows = state.network.trunk, rollout.rows

        def encode(observation: tuple[jax.Array, ...]) -> jax.Array:
            return trunk.encoder(state.preprocessor(observation))

        # Pictures go a tick at a time, or their patches would take gigabytes.
        encoded = (functools.partial(jax.lax.map, encode) if self.has_pictures else encode)(
            rows.observation
        )
        return trunk.recall(encoded, rows.first, rollout.memory)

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
            value, target = (weight * (x - new.mean) / _unit(new) for x in (value, target))
            advantage /= _unit(new)
        metrics["explained_variance"] = explained_variance(value, target, weight)
        if settings.normalize_advantages:
            advantage = standardize(advantage, weight)
        seen = jax.tree.map(lambda x: x[:-1], (rows.observation, rows.mask, rows.first))
        return (
            state,
            Batch._make((*seen, rollout.action, weight, advantage, target, value, None)),
            metrics,
        )

    def _improve(
        self, state: State, batch: Batch, features: jax.Array, memory: jax.Array, context: Context
    ) -> tuple[State, Metrics]:
        settings, network, progress = self.settings, state.network, context.progress
        entropy_coef = settings.entropy_coef * schedules.factor(settings.entropy_schedule, progress)

        def actor_loss(policy: PolicyHead, features: jax.Array, batch: Batch) -> Any:
            choices = policy(features, batch.mask)
            rows = self.policy_losses(choices.log_probability(batch.action), batch, progress)
            rows["entropy"] = choices.entropy()
            means = {name: weighted_mean(value, batch.weight) for name, value in rows.items()}
            loss = 0 if settings.aux_loss_only else means["policy_loss"]
            return loss - entropy_coef * means["entropy"], means

        def critic_loss(critic: Tower, features: jax.Array, batch: Batch) -> Any:
            rows = self.value_losses(critic(features)[..., 0], batch, progress)
            loss = weighted_mean(rows, batch.weight)
            return settings.value_coef * loss, {"value_loss": loss}

        def joint_loss(network: Network, batch: Batch, start: jax.Array | None) -> Any:
            encoded = network.trunk.encoder(state.preprocessor(batch.observation))
            features = network.trunk.recall(
                encoded, batch.first, None if start is None else start[0]
            )
            first, actor_metrics = actor_loss(network.policy, features, batch)
            second, critic_metrics = critic_loss(network.critic, features, batch)
            return first + second, actor_metrics | critic_metrics

        def with_old_policy() -> Batch:
            choices = network.policy(features, batch.mask)
            return batch._replace(old_log_probability=choices.log_probability(batch.action))

        fit = functools.partial(self._fit, context)
        if not self.apart:
            data = (with_old_policy(), memory[None] if settings.recurrent else None)
            network, optimizer, metrics = fit(joint_loss, network, state.optimizers[0], data)
            return state._replace(network=network, optimizers=(optimizer,)), metrics

        (policy, first, metrics), (critic, second, critic_metrics) = context.side_by_side(
            lambda: fit(
                actor_loss, network.policy, state.optimizers[0], (features, with_old_policy())
            ),
            lambda: fit(critic_loss, network.critic, state.optimizers[1], (features, batch)),
        )
        norm = jnp.hypot(metrics["gradient_norm"], critic_metrics["gradient_norm"])
        network = Network(network.trunk, policy, critic)
        state = state._replace(network=network, optimizers=(first, second))
        return state, metrics | critic_metrics | {"gradient_norm": norm}

    def _fit(
        self, context: Context, loss: Callable[..., Any], weights: Any, optimizer: Any, data: Any
    ) -> tuple[Any, Any, Metrics]:
        """Gradient steps on `loss(weights, *minibatch)`, for data with the axes [T, N]."""
        settings, (epochs, parts) = self.settings, self.passes
        schedule = schedules.factor(settings.learning_rate_schedule, context.progress)
        rate = settings.learning_rate * schedule
        # A recurrent network replays whole sequences, so it is environments that are dealt out.
        axis = 1 if settings.recurrent else 0
        if not settings.recurrent:
            data = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), data)

        def step(carry: Any, indices: jax.Array | None) -> tuple[Any, Metrics]:
            weights, optimizer = carry
            minibatch = data
            if indices is not None:
                minibatch = jax.tree.map(lambda x: jnp.take(x, indices, axis, mode="clip"), data)
            gradient, metrics = jax.grad(loss, has_aux=True)(weights, *minibatch)
            flat, unflatten = ravel_pytree(gradient)
            norm = jnp.sqrt(jnp.sum(flat * flat))
            clipped = flat * (settings.max_grad_norm / jnp.maximum(norm, settings.max_grad_norm))
            direction, optimizer = self.scaling().update(clipped, optimizer)
            weights = optax.apply_updates(weights, unflatten(-rate * direction))
            return (weights, optimizer), metrics | {"gradient_norm": norm}

        items = jax.tree.leaves(data)[0].shape[axis]
        order = shuffled_splits(context.key, items, parts, epochs) if parts > 1 else None
        carry, metrics = jax.lax.scan(step, (weights, optimizer), order, length=epochs * parts)
        return *carry, jax.tree.map(jnp.mean, metrics) | {"learning_rate": rate}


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
