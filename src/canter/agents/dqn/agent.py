"""DQN: act, store the rollout, and take the gradient steps that it has earned."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter.agents.bursts import Clock, longest_burst, run_burst, tally
from canter.agents.dqn.experience import Batch, Experience, Extras
from canter.agents.dqn.learner import Learner, LearnerState, Report, refresh_target
from canter.agents.dqn.network import QActor
from canter.agents.dqn.objective import Objective
from canter.agents.protocol import Agent, Context
from canter.rl import actions
from canter.rows import Rollout, TimeStep

DRAW, NOISE, ACTING = range(3)  # What a burst's key is used for.


class State(NamedTuple):
    learner: LearnerState
    experience: Experience
    clock: Clock
    noise: jax.Array | None  # What noisy layers act with until the next burst.


class QAgent(Agent):
    """The part of an agent that one Q-learner acts for. Its state begins as `State` does."""

    @property
    @abc.abstractmethod
    def learner(self) -> Learner: ...

    @property
    def memory_size(self) -> int:
        return self.settings.memory_size if self.settings.recurrent else 0

    def actor(self, state: Any) -> QActor:
        return self.learner.actor(state.learner, self.settings.eval_epsilon)

    def noise(self, key: jax.Array, batch_shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, (*batch_shape, actions.count(self.spec) + 1), jnp.float32)

    def counters(self, state: Any) -> dict[str, jax.Array]:
        return {"gradient_steps": state.clock.updates}

    def batches(self, experience: Experience, starts: jax.Array, progress: jax.Array) -> Batch:
        """A whole burst's, gathered at once."""
        return jax.vmap(lambda one: experience.batch(self.spec, self.settings, one, progress))(
            starts
        )

    def describe(self, state: Any) -> str:
        settings, network = self.settings, jax.eval_shape(self.actor, state).network
        stages = network.encoder.describe(state.learner.preprocessor)
        stages += [f"GRU {settings.memory_size}"] * settings.recurrent
        hidden = "x".join(map(str, settings.hidden_sizes))
        stages += [f"{hidden} {settings.activation}" if hidden else "linear"]
        count = sum(leaf.size for leaf in jax.tree.leaves(state.learner.network))
        rows = state.experience.replay.layout.size
        return f"{' > '.join(stages)} ({count:,} weights); replay of {rows:,} rows"

    def memory_advice(self, excess: int) -> str:
        state = jax.eval_shape(self.init, jax.random.key(0))
        kept = jax.tree.leaves([part for part in state if isinstance(part, Experience)])
        stored, rows = (
            sum(x.size * x.dtype.itemsize for x in kept),
            state.experience.replay.layout.size,
        )
        if (fitting := int(rows * (1 - excess / stored))) < 1000:
            return "Lower replay_capacity, batch_size, rollout_length or hidden_sizes."
        fitting = round(fitting, 2 - len(str(fitting)))
        flags = [f"--replay-capacity {fitting}"] * (fitting < self.settings.replay_capacity)
        flags += [f"--passive-replay-capacity {fitting}"] * (rows > self.settings.replay_capacity)
        return f"Its replay holds {rows:,} rows, and {' '.join(flags)} would fit."


class DQNAgent(QAgent):
    @property
    def learner(self) -> Learner:
        settings = self.settings
        objective = Objective(
            settings.value_kind,
            selector="online" if settings.double_q else "target",
            munchausen=settings.munchausen,
        )
        optimizer = (settings.optimizer, settings.learning_rate, settings.optimizer_epsilon)
        return Learner(self.spec, settings, objective, settings.hidden_sizes, *optimizer)

    def init(self, key: jax.Array) -> State:
        settings, learner = self.settings, self.learner.init(jax.random.fold_in(key, 0))
        experience = Experience.empty(
            self.spec, settings, settings.replay_capacity, self.memory_size, with_outcomes=False
        )
        return State(learner, experience, Clock.start(), self.learner.noise(learner, key, ()))

    def act(
        self, state: State, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        actor = self.learner.actor(state.learner, state.clock.epsilon(self.settings), state.noise)
        extras = Extras(memory if self.settings.recurrent else None, None)
        return *actor.act(rows.observation, rows.mask, memory, noise), extras

    def learn(self, state: State, rollout: Rollout, context: Context) -> tuple[State, Any]:
        settings, learner, progress = self.settings, self.learner, context.progress
        keys = [jax.random.fold_in(context.key, purpose) for purpose in (DRAW, NOISE, ACTING)]
        experience = state.experience.add(self.spec, settings, rollout)
        clock, count = state.clock.advance(settings, rollout.real, experience.replay.count() > 0)
        longest = longest_burst(settings)
        starts = experience.draw(keys[DRAW], (longest, settings.batch_size))
        batches = self.batches(experience, starts, progress)

        def step(current: LearnerState, inputs: Any) -> tuple[LearnerState, Report]:
            batch, noise, copy_due = inputs
            opinion, back = learner.judge(current, batch, noise)
            slope, report = learner.assess(batch, opinion, opinion)
            return refresh_target(learner.improve(current, back(slope), progress), copy_due), report

        noise = learner.noise(state.learner, keys[NOISE], (longest, 2))
        inputs = (batches, noise, clock.copies_due(settings, count))
        learned, report = run_burst(step, learner.observe(state.learner, rollout), inputs, count)

        used = jnp.arange(longest) < count
        counted = batches.real & used[:, None, None]
        metrics = {
            "loss": tally(report.loss, counted),
            "value": tally(report.value, counted),
            "epsilon": state.clock.epsilon(settings),
            "learning_rate": learner.rate(progress),
        }
        experience = experience.reprioritize(settings, starts, report.error, batches.real, used)
        return State(learned, experience, clock, learner.noise(learned, keys[ACTING], ())), metrics
