"""DQN: act, store the rollout, and take the gradient steps that it has earned."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter.agents.bursts import Clock, longest_burst, run_burst, tally
from canter.agents.dqn.learner import Learner, LearnerState, Report, refresh_target
from canter.agents.dqn.objective import Objective
from canter.agents.protocol import Context
from canter.agents.replay.agent import ReplayAgent
from canter.agents.replay.experience import Batch, Experience, Extras
from canter.rl import actions
from canter.rows import Rollout, TimeStep

DRAW, NOISE, ACTING = range(3)  # What a burst's key is used for.


class State(NamedTuple):
    learner: LearnerState
    experience: Experience
    clock: Clock
    noise: jax.Array | None  # What noisy layers act with until the next burst.


class QAgent(ReplayAgent):
    """The part of an agent that one Q-learner acts for. Its state begins as `State` does."""

    @property
    @abc.abstractmethod
    def learner(self) -> Learner: ...

    def actor(self, state: Any) -> Any:
        return self.learner.actor(state.learner, self.settings.eval_epsilon)

    def noise(self, key: jax.Array, batch_shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(
            key, (*batch_shape, actions.count(self.stored_spec) + 1), jnp.float32
        )

    def inspect(self, state: Any, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        return self.learner.actor(state.learner, 0.0).opinion(observation, mask, memory)

    def describe(self, state: Any) -> str:
        settings, network = self.settings, state.learner.network
        stages = network.encoder.describe(state.learner.preprocessor)
        stages += [f"GRU {settings.memory_size}"] * settings.recurrent
        stages += [settings.describe_hidden()]
        count = sum(leaf.size for leaf in jax.tree.leaves(state.learner.network))
        rows = state.experience.replay.layout.size
        return f"{' > '.join(stages)} ({count:,} weights); replay of {rows:,} rows"


class DQNAgent(QAgent):
    @property
    def objective(self) -> Objective:
        settings = self.settings
        return Objective(
            settings.value_kind,
            selector="online" if settings.double_q else "target",
            munchausen=settings.munchausen,
        )

    @property
    def learner(self) -> Learner:
        settings, objective = self.settings, self.objective
        optimizer = (settings.optimizer, settings.learning_rate, settings.optimizer_epsilon)
        return Learner(self.stored_spec, settings, objective, settings.hidden_sizes, *optimizer)

    def init(self, key: jax.Array) -> Any:
        settings, learner = self.settings, self.learner.init(jax.random.fold_in(key, 0))
        experience = Experience.empty(
            self.stored_spec,
            settings,
            settings.replay_capacity,
            self.memory_size,
            with_outcomes=False,
        )
        return State(learner, experience, Clock.start(), self.learner.noise(learner, key, ()))

    def act(
        self, state: Any, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        actor = self.learner.actor(state.learner, state.clock.epsilon(self.settings), state.noise)
        extras = Extras(memory if self.settings.recurrent else None, None)
        return *actor.act(rows.observation, rows.mask, memory, noise), extras

    def learn(self, state: Any, rollout: Rollout, context: Context) -> tuple[Any, Any]:
        settings, key = self.settings, jax.random.fold_in(context.key, DRAW)
        experience = state.experience.add(self.stored_spec, settings, rollout)
        clock, count = state.clock.advance(settings, rollout.real, experience.replay.count() > 0)
        starts = experience.draw(key, (longest_burst(settings), settings.batch_size))
        batches = self.batches(experience, starts, context.progress)
        metrics = {"epsilon": state.clock.epsilon(settings)}
        state = state._replace(learner=self.learner.observe(state.learner, rollout), clock=clock)
        state, batches, replayed, own = self.revise(state, batches, count, context)
        state, errors, fitted = self.fit(state, batches, count, context)
        experience = experience.reprioritize(settings, starts, errors, batches.real, replayed)
        return state._replace(experience=experience), metrics | own | fitted

    def revise(
        self, state: Any, batches: Batch, count: jax.Array, context: Context
    ) -> tuple[Any, Batch, jax.Array, dict[str, Any]]:
        """The state, the batches to learn from, which of replay's rows they use, and metrics."""
        return state, batches, jnp.arange(len(batches.real))[:, None] < count, {}

    def fit(
        self, state: Any, batches: Batch, count: jax.Array, context: Context
    ) -> tuple[Any, jax.Array, dict[str, Any]]:
        """A gradient step on each of the first `count` batches. Also gives their errors."""
        learner, progress, longest = self.learner, context.progress, len(batches.real)
        keys = [jax.random.fold_in(context.key, purpose) for purpose in (NOISE, ACTING)]

        def step(current: LearnerState, inputs: Any) -> tuple[LearnerState, Report]:
            batch, noise, copy_due = inputs
            opinion, back = learner.judge(current, batch, noise)
            slope, report = learner.assess(batch, opinion, opinion)
            return refresh_target(learner.improve(current, back(slope), progress), copy_due), report

        noise = learner.noise(state.learner, keys[0], (longest, 2))
        inputs = (batches, noise, state.clock.copies_due(self.settings, count))
        learned, report = run_burst(step, state.learner, inputs, count)
        counted = batches.real & (jnp.arange(longest) < count)[:, None, None]
        metrics = {
            "loss": tally(report.loss, counted),
            "value": tally(report.value, counted),
            "learning_rate": learner.rate(progress),
        }
        state = state._replace(learner=learned, noise=learner.noise(learned, keys[1], ()))
        return state, report.error, metrics
