"""PPO and A2C: one policy, one value, and advantages by GAE."""

from typing import Any

import jax

from canter.agents.actor_critic.fitting import Batch, Metrics
from canter.agents.actor_critic.network import PolicyActor, make_network
from canter.agents.actor_critic.update import OnPolicyAgent, State, Thoughts
from canter.rl.distributions import describe
from canter.rl.returns import RewardScaler, generalized_advantages
from canter.rows import Rollout, TimeStep


class ActorCriticAgent(OnPolicyAgent):
    def init(self, key: jax.Array) -> State:
        settings = self.settings
        network = make_network(self.spec, settings, key)
        rewards = RewardScaler.empty(settings.num_envs) if settings.normalize_rewards else None
        return self.first_state(network, rewards)

    def actor(self, state: State) -> PolicyActor:
        return PolicyActor(state.preprocessor, state.network.trunk, state.network.policy)

    def act(
        self, state: State, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Thoughts]:
        features, outputs, memory = self.actor(state).think(rows.observation, memory)
        action = state.network.policy.choices(outputs, rows.mask).sample(noise)
        return action, memory, Thoughts(outputs, features if self.shares_weights else None)

    def inspect(self, state: State, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        features, outputs, _ = self.actor(state).think(observation, memory)
        value = self.values(state, state.network.critic(features)[..., 0])
        value *= state.rewards.moments.deviation if state.rewards else 1
        choices = state.network.policy.choices(outputs, mask)
        return {"value": value, **describe(choices, self.spec.action)}

    def estimate(self, state: State, rollout: Rollout) -> tuple[State, Batch, Metrics]:
        settings, rows, rewards = self.settings, rollout.rows, rollout.rows.reward
        if state.rewards:
            scaler = state.rewards.update(rewards[1:], rows.first[1:], settings.discount)
            state, rewards = state._replace(rewards=scaler), scaler.scale(rewards)
        values = self.values(state, state.network.critic(rollout.extras.features)[..., 0])
        advantage = generalized_advantages(
            values, rewards, rows.last, rows.terminal, settings.discount, settings.gae_lambda
        )
        return self.make_batch(state, rollout, values[:-1], advantage)
