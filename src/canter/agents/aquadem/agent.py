"""AQuaDem: candidates are pretrained and frozen, and DQN learns which to choose."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from canter.agents.aquadem.candidates import Proposer, Quantizer, distances, soft_minimum
from canter.agents.aquadem.discriminator import Discriminator
from canter.agents.bursts import Clock, run_burst, tally
from canter.agents.dqn.agent import DQNAgent
from canter.agents.dqn.learner import LearnerState
from canter.agents.dqn.network import QActor
from canter.agents.dqn.objective import Objective
from canter.agents.protocol import CandidateActor, Context, Tally
from canter.agents.replay.experience import Batch, Experience
from canter.data.replay import Demos, take
from canter.nets.preprocessing import Preprocessor
from canter.rl import schedules
from canter.rl.moments import observe_rewards
from canter.rows import Rollout, TimeStep
from canter.spaces import Choice, EnvSpec

SHOWN, MIXING, DROPOUT = range(3, 6)  # What a burst's key is used for, after DQN's purposes.
LABELLED_AT_ONCE = 256


class State(NamedTuple):
    learner: LearnerState
    experience: Experience
    clock: Clock
    noise: jax.Array | None
    quantizer: Quantizer
    optimizer: Any  # The quantizer's.
    discriminator: Discriminator | None
    labels: jax.Array | None  # For each row of the demonstrations, the nearest candidate.


class Chooser(CandidateActor):
    quantizer: Quantizer
    q: QActor

    def candidates(self, observation: Any) -> jax.Array:
        return jnp.clip(self.quantizer(observation), -1, 1).transpose(2, 0, 1)

    def execute(self, observation: tuple[jax.Array, ...], choice: jax.Array) -> jax.Array:
        proposed = self.candidates(observation)
        return jnp.take_along_axis(proposed, choice[..., None], 1, mode="clip")[:, 0]

    def act(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Any,
    ) -> tuple[jax.Array, jax.Array]:
        choice, memory = self.q.act(observation, None, memory, noise)
        return self.execute(observation, choice), memory


class AQuaDemAgent(DQNAgent):
    @property
    def stored_spec(self) -> EnvSpec:
        choice = Choice((), "int32", (self.settings.num_candidates,), (0,))
        return dataclasses.replace(self.spec, action=choice)

    @property
    def objective(self) -> Objective:
        limit = self.settings.max_reward
        return super().objective._replace(conservative=self.settings.offline, reward_limit=limit)

    @property
    def pretrain_steps(self) -> int:
        return int(self.settings.pretrain_steps)

    def init(self, key: jax.Array) -> State:
        spec, settings, keys = self.spec, self.settings, jax.random.split(key, 3)
        proposer = Proposer(spec, settings, keys[0])
        return State(
            *super().init(keys[1]),
            quantizer=Quantizer(Preprocessor(spec, settings), proposer),
            optimizer=optax.scale_by_adam().init(proposer),
            discriminator=Discriminator.new(spec, settings, keys[2]) if settings.imitate else None,
            labels=None,
        )  # type: ignore[misc]

    def meet(self, state: State, demos: Demos) -> State:
        """Every network starts from their statistics. Only the Q-network's go on changing."""
        learner, quantizer, judge = state.learner, state.quantizer, state.discriminator
        seen = demos.read(sample := demos.sample()).observation
        fixed, all_rows = quantizer.preprocessor.fixed_to(seen), jnp.ones(len(sample), bool)
        running = fixed if self.settings.offline else learner.preprocessor.update(seen, all_rows)
        rewards = observe_rewards(learner.rewards, demos.rows.reward, ~demos.rows.first)
        return state._replace(
            learner=learner._replace(preprocessor=running, rewards=rewards),
            quantizer=Quantizer(fixed, quantizer.proposer),
            discriminator=judge and judge._replace(preprocessor=judge.preprocessor.fixed_to(seen)),
            labels=jnp.zeros(demos.layout.size, jnp.int32),
        )

    def actor(self, state: State) -> Chooser:
        return Chooser(state.quantizer, super().actor(state))

    def inspect(self, state: State, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        candidates = jax.vmap(jax.vmap(self.spec.env_action))(
            self.actor(state).candidates(observation)
        )
        return super().inspect(state, observation, None, memory) | {"candidates": candidates}

    def describe(self, state: State) -> str:
        count = sum(leaf.size for leaf in jax.tree.leaves(state.quantizer.proposer))
        proposer = f"{self.settings.num_candidates} candidates ({count:,} weights)"
        return f"{proposer}, chosen by {super().describe(state)}"

    def pretrain(self, state: State, context: Context) -> tuple[State, dict[str, Any]]:
        settings, demos, (draw, dropout) = (
            self.settings,
            context.demos,
            jax.random.split(context.key),
        )
        where = demos.uniform(jax.random.bits(draw, (settings.pretrain_batch_size,), jnp.uint32))
        inputs = state.quantizer.preprocessor(demos.read(where).observation)
        rates = settings.input_dropout, settings.hidden_dropout

        def loss(proposer: Proposer) -> tuple[jax.Array, jax.Array]:
            squares = distances(proposer(inputs, rates, dropout), take(demos.action, where))
            return soft_minimum(squares, settings.candidate_temperature).mean(), squares.min(
                0
            ).mean()

        old = state.quantizer.proposer
        (value, error), gradient = jax.value_and_grad(loss, has_aux=True)(old)
        direction, optimizer = optax.scale_by_adam().update(gradient, state.optimizer)
        factor = schedules.factor(settings.learning_rate_schedule, context.progress)
        rate = settings.pretrain_learning_rate * factor
        new = jax.tree.map(lambda weight, x: weight - rate * x, old, direction)
        quantizer = Quantizer(state.quantizer.preprocessor, new)
        metrics = {"candidate_loss": value, "nearest_squared_distance": error}
        return state._replace(quantizer=quantizer, optimizer=optimizer), metrics

    def conclude(self, state: State, demos: Demos) -> State:
        def label(start: jax.Array) -> jax.Array:
            where = demos.window(start, 0, LABELLED_AT_ONCE)
            proposed = state.quantizer(demos.read(where).observation)
            return jnp.argmin(distances(proposed, take(demos.action, where)), 0).astype(jnp.int32)

        labels = jax.lax.map(label, jnp.arange(0, demos.layout.size, LABELLED_AT_ONCE))
        return state._replace(labels=labels.ravel()[: demos.layout.size])

    def act(
        self, state: State, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        choice, memory, extras = super().act(state, rows, memory, noise, progress)
        return self.actor(state).execute(rows.observation, choice), memory, (choice, extras)

    def learn(self, state: State, rollout: Rollout, context: Context) -> tuple[State, Any]:
        (choice, extras), rows = rollout.extras, rollout.rows
        if self.settings.imitate:
            rows = rows._replace(reward=jnp.zeros_like(rows.reward))
        rollout = Rollout(rows, choice, extras, rollout.memory)
        state, metrics = super().learn(state, rollout, context)
        taken = jnp.where(rollout.real, choice[..., 0], -1).reshape(1, -1)
        uses = jnp.sum(taken == jnp.arange(self.settings.num_candidates)[:, None], 1)
        shares = {f"candidate_share_{k}": Tally(own, uses.sum()) for k, own in enumerate(uses)}
        return state, metrics | shares

    def _shown(self, state: State, context: Context, count: int) -> Batch:
        labelled = eqx.tree_at(lambda demos: demos.action, context.demos, state.labels)
        return self.demo_batches(labelled, jax.random.fold_in(context.key, SHOWN), count)

    def revise(
        self, state: State, batches: Batch, count: jax.Array, context: Context
    ) -> tuple[State, Batch, jax.Array, dict[str, Any]]:
        settings, used = self.settings, super().revise(state, batches, count, context)[2]
        shown = self._shown(state, context, len(used))
        if state.discriminator:
            key = jax.random.fold_in(context.key, DROPOUT)
            inputs = batches, shown, jax.random.bits(key, (len(used), 2, 2), jnp.uint32)
            judge, (rewards, losses) = run_burst(
                lambda judge, row: judge.step(settings, *row), state.discriminator, inputs, count
            )
            counted = batches.real & used[..., None]
            metrics = {"imitation_reward": rewards, "discriminator_loss": losses}
            tallies = {name: tally(values, counted) for name, values in metrics.items()}
            return (
                state._replace(discriminator=judge),
                batches._replace(reward=rewards),
                used,
                tallies,
            )
        batches, chosen = self.mix(batches, shown, jax.random.fold_in(context.key, MIXING))
        share = tally(chosen, jnp.broadcast_to(used, chosen.shape))
        return state, batches, used & ~chosen, {"demo_share": share}

    def study(self, state: State, context: Context) -> tuple[State, dict[str, Any]]:
        state = state._replace(clock=state.clock._replace(updates=state.clock.updates + 1))
        state, _, metrics = self.fit(state, self._shown(state, context, 1), jnp.int32(1), context)
        return state, metrics
