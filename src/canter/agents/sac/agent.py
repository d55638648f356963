"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from canter.agents.actor_critic.network import make_trunk
from canter.agents.bursts import Clock, longest_burst, run_burst, tally
from canter.agents.protocol import Context
from canter.agents.replay.agent import ReplayAgent, look
from canter.agents.replay.experience import Batch, Experience, Extras
from canter.agents.sac.network import Conduct, Critics, SquashedActor, squashed_sample
from canter.nets.layers import Tower, redraw
from canter.nets.preprocessing import Preprocessor
from canter.rl import schedules
from canter.rl.moments import Moments, observe_rewards, over, reward_unit
from canter.rows import Rollout, TimeStep

_ADAM = optax.scale_by_adam()


class Learned(NamedTuple):
    critics: Critics
    conduct: Conduct
    target: Critics
    optimizer: Any


class State(NamedTuple):
    learned: Learned
    preprocessor: Preprocessor
    rewards: Moments | None
    experience: Experience
    clock: Clock


class SACAgent(ReplayAgent):
    def init(self, key: jax.Array) -> State:
        spec, settings, keys = self.spec, self.settings, jax.random.split(key, 3)
        trunk, actions = make_trunk(spec, settings, keys[0]), spec.action_size
        ends = [(trunk.size, 2 * actions), *[(trunk.size + actions, 1)] * 2]
        towers = [
            Tower([a, *settings.hidden_sizes, b], settings.activation, 1, keys[1]) for a, b in ends
        ]
        policy, *towers = redraw(towers, "fan_in", keys[2])
        critics = Critics(trunk, tuple(towers))
        conduct = Conduct(policy, jnp.log(jnp.float32(settings.initial_temperature)))
        return State(
            Learned(critics, conduct, critics, _ADAM.init((critics, conduct))),
            Preprocessor(spec, settings),
            Moments.empty() if settings.normalize_rewards else None,
            Experience.empty(spec, settings, settings.replay_capacity, self.memory_size, False),
            Clock.start(),
        )

    def meet(self, state: State, demos: Any) -> State:
        seen = demos.read(sample := demos.sample()).observation
        return state._replace(
            preprocessor=state.preprocessor.update(seen, jnp.ones(len(sample), bool)),
            rewards=observe_rewards(state.rewards, demos.rows.reward, ~demos.rows.first),
        )

    def actor(self, state: State) -> SquashedActor:
        learned = state.learned
        return SquashedActor(state.preprocessor, learned.critics.trunk, learned.conduct.policy)

    def inspect(self, state: State, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        critics, actor = state.learned.critics, self.actor(state)
        features = critics.trunk.step(state.preprocessor(observation), memory)[0]
        q = critics(features, actor.act(observation, None, memory, None)[0]).T
        q *= reward_unit(state.rewards)
        return {"value": q.min(-1), "q_values": q}

    def describe(self, state: State) -> str:
        stages = state.learned.critics.trunk.describe(state.preprocessor)
        stages += [f"actor and two critics, {self.settings.describe_hidden()}"]
        count = sum(leaf.size for leaf in jax.tree.leaves(state.learned[:2]))
        rows = state.experience.replay.layout.size
        return f"{' > '.join(stages)} ({count:,} weights); replay of {rows:,} rows"

    def act(
        self, state: State, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Extras]:
        extras = Extras(memory if self.settings.recurrent else None, None)
        action, memory = self.actor(state).act(rows.observation, None, memory, noise)
        uniform = jax.lax.erf(noise / 2**0.5)
        return jnp.where(state.clock.updates > 0, action, uniform), memory, extras

    def _features(self, state: State, critics: Critics, batch: Batch) -> tuple[Any, Any]:
        return look(critics.trunk, lambda x: x, state.preprocessor, batch, self.settings.burn_in)

    def _temperature(self, conduct: Conduct) -> jax.Array:
        """A fixed one is the setting's, whatever a run that this one starts from had."""
        tuned, fixed = self.settings.tune_temperature, self.settings.initial_temperature
        return jnp.exp(conduct.log_temperature) if tuned else jnp.float32(fixed)

    def critic_gradient(self, state: State, batch: Batch, noise: jax.Array) -> Any:
        """Also gives each step's loss and value."""
        critics, conduct, target, _ = state.learned

        def loss(critics: Critics) -> Any:
            now, ahead = self._features(state, critics, batch)
            action, log_probability = squashed_sample(conduct.policy(ahead), noise)
            onward = target(self._features(state, target, batch)[1], action).min(0)
            onward -= self._temperature(conduct) * log_probability
            goal = over(batch.reward, reward_unit(state.rewards)) + batch.discount * onward
            values = critics(now, batch.action)
            losses = 0.5 * jnp.sum((values - jax.lax.stop_gradient(goal)[None]) ** 2, 0)
            return jnp.sum(losses * batch.weight), (losses, values.mean(0))

        return jax.grad(loss, has_aux=True)(critics)

    def conduct_gradient(self, state: State, batch: Batch, noise: jax.Array) -> Any:
        """Also gives each step's loss and entropy."""
        settings, critics = self.settings, state.learned.critics
        now = self._features(state, critics, batch)[0]

        def loss(conduct: Conduct) -> Any:
            action, log_probability = squashed_sample(conduct.policy(now), noise)
            temperature = jax.lax.stop_gradient(self._temperature(conduct))
            losses = temperature * log_probability - critics(now, action).min(0)
            surplus = jax.lax.stop_gradient(-log_probability - settings.target_entropy)
            tuning = settings.tune_temperature * conduct.log_temperature * surplus
            return jnp.sum((losses + tuning) * batch.weight), (losses, -log_probability)

        return jax.grad(loss, has_aux=True)(state.learned.conduct)

    def improve(self, learned: Learned, gradients: Any, rate: jax.Array) -> Learned:
        direction, optimizer = _ADAM.update(gradients, learned.optimizer)
        critics, conduct = jax.tree.map(lambda x, step: x - rate * step, learned[:2], direction)
        target = optax.incremental_update(critics, learned.target, self.settings.target_rate)
        return Learned(critics, conduct, target, optimizer)

    def learn(self, state: State, rollout: Rollout, context: Context) -> tuple[State, Any]:
        settings, keys, real = self.settings, jax.random.split(context.key, 4), rollout.real
        experience, longest = (
            state.experience.add(self.spec, settings, rollout),
            longest_burst(settings),
        )
        clock, count = state.clock.advance(settings, real, experience.replay.count() > 0)
        starts = experience.draw(keys[0], (longest, settings.batch_size))
        batches = self.batches(experience, starts, context.progress)
        if context.demos:
            batches, _ = self.mix(
                batches, self.demo_batches(context.demos, keys[1], longest), keys[2]
            )
        acted_on = jax.tree.map(lambda x: x[:-1], rollout.rows.observation)
        preprocessor = state.preprocessor.update(acted_on, real)
        rewards = observe_rewards(state.rewards, rollout.rows.reward[1:], real)
        state = State(state.learned, preprocessor, rewards, experience, clock)
        rate = settings.learning_rate * schedules.factor(
            settings.learning_rate_schedule, context.progress
        )

        def step(learned: Learned, inputs: Any) -> tuple[Learned, Any]:
            now, (batch, noise) = state._replace(learned=learned), inputs
            first, values = self.critic_gradient(now, batch, noise[0])
            second, entropies = self.conduct_gradient(now, batch, noise[1])
            return self.improve(learned, (first, second), rate), (*values, *entropies)

        noise = jax.random.normal(keys[3], (longest, 2, *batches.action.shape[1:]))
        learned, report = run_burst(step, state.learned, (batches, noise), count)
        counted = batches.real & (jnp.arange(longest) < count)[:, None, None]
        rows = dict(zip(("critic_loss", "value", "actor_loss", "entropy"), report, strict=True))
        rows["value"] *= reward_unit(rewards)
        metrics: dict[str, Any] = {name: tally(values, counted) for name, values in rows.items()}
        metrics |= {"temperature": self._temperature(learned.conduct), "learning_rate": rate}
        return state._replace(learned=learned), metrics
