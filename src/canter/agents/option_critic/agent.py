"""Advantage option-critic with a deliberation cost (Harb et al., 2018), in synchronous form."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from canter.agents.actor_critic.fitting import Batch, Metrics
from canter.agents.actor_critic.network import PolicyActor, PolicyHead
from canter.agents.actor_critic.units import unit
from canter.agents.actor_critic.update import OnPolicyAgent, State, Thoughts
from canter.agents.option_critic.actor import (
    OPTION_MEMORY,
    Options,
    choices_of,
    make_option_network,
    stop_chance,
)
from canter.agents.protocol import Tally
from canter.rl import options
from canter.rl.distributions import Distribution, describe
from canter.rl.gradients import clip_by_norm, clip_by_unit
from canter.rl.moments import Moments, observe_rewards, over, reward_unit
from canter.rows import Rollout, TimeStep


class Lesson(NamedTuple):
    """What a row teaches about options."""

    option: jax.Array  # The one that acted.
    judged: jax.Array  # The one whose termination is trained.
    regret: jax.Array  # What its stopping here would lose, in the critic's unit.


class OptionCriticAgent(OnPolicyAgent):
    """The state's `own` is the length of each environment's open segment."""

    @property
    def memory_size(self) -> int:
        return OPTION_MEMORY + self.trunk_memory

    def init(self, key: jax.Array) -> State:
        return self.first_state(
            make_option_network(self.spec, self.settings, key),
            Moments.empty() if self.settings.normalize_rewards else None,
            jnp.zeros(self.settings.num_envs, jnp.int32),
        )

    def actor(self, state: State) -> Options:
        trunk, policy, critic = state.network
        epsilon, gain = map(
            jnp.float32, (self.settings.option_epsilon, self.settings.termination_gain)
        )
        return Options(PolicyActor(state.preprocessor, trunk, policy), critic, epsilon, gain)

    def describe(self, state: State) -> str:
        return f"{self.settings.num_options} options: {super().describe(state)}"

    def inspect(self, state: State, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        actor = self.actor(state)
        outputs, _, decision = actor.decide(observation, mask, memory, None)[2:]
        values = self.values(state, decision.values) * reward_unit(state.rewards)
        choices = choices_of(state.network.policy, outputs, mask, decision.option)
        return {
            "value": options.pick(values, decision.option),
            "option": decision.option,
            "option_values": values,
            "terminations": actor.survey(observation, memory)[1],
            **describe(choices, self.spec.action),
        }

    def noise(self, key: jax.Array, batch_shape: tuple[int, ...]) -> Any:
        first, second = jax.random.split(key)
        coins = jax.random.uniform(second, (*batch_shape, 2))
        return super().noise(first, batch_shape), coins

    def act(
        self, state: State, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Thoughts]:
        # After a lost life, the next option is chosen free of charge. The GRU keeps its memory.
        ended = rows.terminal[:, None] & (jnp.arange(self.memory_size) < OPTION_MEMORY)[None]
        action, memory, outputs, features, decision = self.actor(state).decide(
            rows.observation, rows.mask, jnp.where(ended, 0.0, memory), noise
        )
        return (
            action,
            memory,
            Thoughts(outputs, features if self.shares_weights else None, decision),
        )

    def estimate(self, state: State, rollout: Rollout) -> tuple[State, Batch, Metrics]:
        settings, rows, real = self.settings, rollout.rows, rollout.real
        policy, (_, features, (raw, before, stop, option)) = state.network.policy, rollout.extras
        statistics = observe_rewards(state.rewards, rows.reward[1:], real)
        typical = reward_unit(statistics)
        # Acting's values serve even before observations have statistics, since all start at zero.
        values = self.values(state, jnp.concatenate([raw, state.network.critic(features[-1:])]))
        choosing = options.value_of_choosing(values, settings.option_epsilon)
        fresh = before < 0
        lengths, closes = options.close_segments(
            state.own, stop, fresh, settings.min_segment, settings.max_segment
        )
        # The next rollout draws the stop at the last row. Its chance stands in for it here.
        chance = stop_chance(
            policy, policy.tower(features[-1]), settings.termination_gain, option[-1]
        )
        returns = options.segment_returns(
            over(rows.reward[1:], typical),
            rows.terminal[1:],
            jnp.concatenate([stop[1:], chance[None]], dtype=jnp.float32),
            rows.last[1:] | jnp.roll(closes, -1, 0),
            options.pick(values[1:], option),
            choosing[1:],
            settings.deliberation_cost,
            settings.discount,
            settings.gae_lambda,
        )
        value = options.pick(values[:-1], option)
        state = state._replace(rewards=statistics, own=lengths)
        state, batch, metrics = self.make_batch(state, rollout, value, real * (returns - value))

        judged, counts = (
            (option, real) if settings.termination_pairing == "current" else (before, ~fresh)
        )
        regret = options.pick(values[:-1], judged) - choosing[:-1]
        regret = counts * (regret + settings.deliberation_cost + settings.margin)
        if state.returns:  # Until the first reward, the margin may be all that has a size.
            regret = over(regret, unit(state.returns) + settings.margin)
        metrics["value"] *= typical
        metrics |= self._usage(option, stop, fresh, real)
        return state, batch._replace(own=Lesson(option, judged, regret)), metrics

    def _usage(self, option: jax.Array, stop: jax.Array, fresh: jax.Array, real: jax.Array) -> Any:
        acted = jnp.where(real, option, -1).reshape(1, -1)
        steps = jnp.sum(acted == jnp.arange(self.settings.num_options)[:, None], 1)
        return {
            "termination_rate": Tally(stop.sum(), jnp.sum(~fresh)),
            "option_length": Tally(steps.sum(), jnp.sum(real & (fresh | stop))),
            **{f"option_share_{k}": Tally(own, steps.sum()) for k, own in enumerate(steps)},
        }

    def choices(self, policy: PolicyHead, outputs: jax.Array, mask: Any, own: Any) -> Distribution:
        return choices_of(policy, outputs, mask, own.option)

    def predictions(self, outputs: jax.Array, batch: Batch) -> jax.Array:
        return options.pick(outputs, batch.own.option)

    def further_losses(self, policy: PolicyHead, outputs: jax.Array, batch: Batch) -> Metrics:
        chance = stop_chance(policy, outputs, self.settings.termination_gain, batch.own.judged)
        return {"termination_loss": chance * batch.own.regret}

    def scaling(self) -> optax.GradientTransformation:
        if self.settings.optimizer == "adam":
            return optax.scale_by_adam(eps=self.settings.optimizer_epsilon)
        return optax.scale_by_rms(0.99, self.settings.optimizer_epsilon, eps_in_sqrt=True)

    def clip(self, gradient: Any) -> jax.Array:
        scale, limit = self.settings.loss_scale, self.settings.max_grad_norm
        limit = jnp.where(limit > 0, limit / scale, 1e30)
        if self.settings.clip_mode == "unit":
            return scale * ravel_pytree(clip_by_unit(gradient, limit))[0]
        return scale * clip_by_norm(ravel_pytree(gradient)[0], limit)
