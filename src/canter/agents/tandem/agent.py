"""Tandem DQN: who collects which data, and when the two learners part."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter.agents.bursts import Clock, longest_burst, run_burst, tally, when
from canter.agents.dqn.agent import ACTING, DRAW, NOISE, QAgent
from canter.agents.dqn.learner import Learner, LearnerState
from canter.agents.protocol import Actor, Context
from canter.agents.replay.experience import Batch, Experience, Extras
from canter.agents.tandem.pair import Inputs, Pair, Reports, States
from canter.rows import Rollout, TimeStep

PASSIVE_DRAW, OWN_DRAW, MIX = range(3, 6)  # More uses of a burst's key.


class State(NamedTuple):
    learner: LearnerState  # The active one.
    experience: Experience
    clock: Clock
    noise: tuple[jax.Array | None, jax.Array | None]
    passive: LearnerState
    own_experience: Experience | None  # What the passive agent collects, under `self_data`.
    anchor: LearnerState | None  # What groundhog day returns to.


class TandemAgent(QAgent):
    """Under `self_data`, the second half of the environments is the passive agent's."""

    @property
    def pair(self) -> Pair:
        return Pair.of(self.spec, self.settings)

    @property
    def learner(self) -> Learner:
        return self.pair.active

    @property
    def env_count(self) -> int:
        return self.settings.num_envs * (2 if self.settings.self_data else 1)

    def blank_memory(self, count: int) -> jax.Array:
        return jnp.zeros((count, 2 * self.memory_size), jnp.float32)

    def other_actors(self, state: State) -> dict[str, Actor]:
        return {"passive": self.pair.passive.actor(state.passive, self.settings.eval_epsilon)}

    def inspect(self, state: State, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        """A policy's memory is the active agent's, which the passive one could not read."""
        active = super().inspect(state, observation, mask, memory)
        if self.settings.recurrent:
            return active
        passive = self.pair.passive.actor(state.passive, 0.0).opinion(observation, mask, memory)
        return active | {f"passive_{name}": value for name, value in passive.items()}

    def init(self, key: jax.Array) -> State:
        settings, pair = self.settings, self.pair
        active = pair.active.init(jax.random.fold_in(key, 0))
        passive = pair.passive.init(jax.random.fold_in(key, settings.passive_seed))
        passive = pair.tie(active, passive)
        passive = passive._replace(target=passive.network)
        if settings.fork != "none":
            passive = pair.fork(active, passive)

        def experience(capacity: int) -> Experience:
            return Experience.empty(self.spec, settings, capacity, 2 * self.memory_size, True)

        return State(
            learner=active,
            experience=experience(settings.passive("replay_capacity")),
            clock=Clock.start(),
            noise=self._acting_noise((active, passive), key),
            passive=passive,
            own_experience=experience(settings.replay_capacity) if settings.self_data else None,
            anchor=active if settings.fork == "groundhog" else None,
        )

    def _acting_noise(self, states: States, key: jax.Array) -> Any:
        return tuple(who.noise(one, key, ()) for who, one in zip(self.pair, states, strict=True))

    def _has_forked(self, clock: Clock) -> jax.Array:
        """Never before learning has begun."""
        return (clock.steps >= jnp.int32(self.settings.fork_at)) & (clock.updates > 0)

    def _epsilon(self, clock: Clock) -> jax.Array:
        usual, after = clock.epsilon(self.settings), self.settings.fork_epsilon
        return usual if after is None else jnp.where(self._has_forked(clock), after, usual)

    def act(
        self, state: State, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        # Each follows every environment, so that each has its own memory to store. Whatever is
        # not needed of that, the compiler drops.
        epsilon, count, pair = self._epsilon(state.clock), self.settings.num_envs, self.pair
        active = pair.active.actor(state.learner, epsilon, state.noise[0])
        passive = pair.passive.actor(state.passive, epsilon, state.noise[1])
        first, second = jnp.split(memory, 2, -1)
        action, value, first = active.choose(rows.observation, rows.mask, first, noise)
        own_action, own_value, second = passive.choose(rows.observation, rows.mask, second, noise)
        if self.settings.self_data:
            action = jnp.concatenate([action[:count], own_action[count:]])
            value = jnp.concatenate([value[:count], own_value[count:]])
        extras = Extras(memory if self.settings.recurrent else None, value)
        return action, jnp.concatenate([first, second], -1), extras

    def learn(self, state: State, rollout: Rollout, context: Context) -> tuple[State, Any]:
        settings, pair, progress = self.settings, self.pair, context.progress
        keys = [jax.random.fold_in(context.key, purpose) for purpose in range(MIX + 1)]
        state, rollout = self._store(state, rollout)
        experience, longest = state.experience, longest_burst(settings)
        ready = experience.replay.count(settings.replay_capacity) > 0
        clock, count = state.clock.advance(settings, rollout.real, ready)

        starts = experience.draw(
            keys[DRAW], (longest, settings.batch_size), settings.replay_capacity
        )
        noise = pair.passive.noise(
            state.passive, keys[NOISE], (settings.passive_updates, longest, 2)
        )
        inputs = Inputs(
            self.batches(experience, starts, progress),
            self._passive_batches(state, keys, progress),
            pair.active.noise(state.learner, keys[NOISE], (longest, 2)),
            None if noise is None else noise.swapaxes(0, 1),
            clock.copies_due(settings, count),
        )

        def burst(mode: str, states: States, runs: Any) -> tuple[States, Reports]:
            early = state.clock.updates == 0  # Even an agent that never learns needs statistics.
            follows = mode != "active" and settings.fork != "fixed_replay"
            active = pair.active.observe(states[0], rollout, runs & (early | (mode != "passive")))
            passive = pair.passive.observe(states[1], rollout, runs & (early | follows))
            step = functools.partial(pair.step, mode, progress)
            return run_burst(step, (active, pair.tie(active, passive)), inputs, count * runs)

        if settings.fork == "none":
            states, reports = burst(settings.mode, (state.learner, state.passive), True)
            anchor = None
        else:
            states, anchor, reports = self._around_the_fork(state, clock, burst)

        used = jnp.arange(longest) < count
        errors, real = reports.active.error, inputs.batch.real
        metrics = self._metrics(inputs, reports, used)
        metrics.update(learning_rate=pair.active.rate(progress), epsilon=self._epsilon(state.clock))
        return state._replace(
            learner=states[0],
            passive=states[1],
            anchor=anchor,
            clock=clock,
            experience=experience.reprioritize(settings, starts, errors, real, used[:, None]),
            noise=self._acting_noise(states, keys[ACTING]),
        ), metrics

    def _around_the_fork(
        self, state: State, clock: Clock, burst: Callable[..., tuple[States, Reports]]
    ) -> tuple[States, LearnerState | None, Reports]:
        """Of the two bursts, only the one for this side of the fork takes any steps."""
        settings, pair, forked = self.settings, self.pair, self._has_forked(state.clock)
        (active, passive), before = burst("active", (state.learner, state.passive), ~forked)
        passive = when(~forked, functools.partial(pair.fork, active), passive)
        anchor = state.anchor and when(~forked, lambda _: active, state.anchor)
        states, after = burst("active_passive" if anchor else "passive", (active, passive), forked)
        if anchor:
            since = jnp.stack([state.clock.steps, clock.steps]) - jnp.int32(settings.fork_at)
            day, next_day = since // settings.groundhog_every
            returned = when(forked & (next_day > day), lambda _: anchor, states[0])
            states = (returned, pair.tie(returned, states[1]))
        return states, anchor, jax.tree.map(jnp.add, before, after)

    def _store(self, state: State, rollout: Rollout) -> tuple[State, Rollout]:
        """Also gives the active agent's part of the rollout."""
        spec, settings, own = self.spec, self.settings, state.own_experience
        if own:
            count, whole = settings.num_envs, rollout._replace(memory=None)
            rollout = jax.tree.map(lambda x: x[:, :count], whole)
            own = own.add(spec, settings, jax.tree.map(lambda x: x[:, count:], whole))
        storing = ~self._has_forked(state.clock) if settings.fork == "fixed_replay" else True
        experience = state.experience.add(spec, settings, rollout, storing)
        return state._replace(experience=experience, own_experience=own), rollout

    def _passive_batches(self, state: State, keys: list[Any], progress: jax.Array) -> Batch | None:
        """[burst, updates, rows, batch, ...], where it does not share the active agent's."""
        settings = self.settings
        shape = (longest_burst(settings), settings.passive_updates - self.pair.shares_batches)
        if not shape[1]:
            return None

        def draw(experience: Experience, key: jax.Array) -> Batch:
            starts = experience.draw(key, (*shape, settings.batch_size))
            return jax.vmap(lambda some: self.batches(experience, some, progress))(starts)

        batches = draw(state.experience, keys[PASSIVE_DRAW])
        if not (own := state.own_experience):
            return batches
        coins = jax.random.bernoulli(
            keys[MIX], settings.self_data, (*shape, 1, settings.batch_size)
        )
        coins &= own.replay.count() > 0

        def mix(ours: jax.Array, theirs: jax.Array) -> jax.Array:
            return jnp.where(coins.reshape(coins.shape + (1,) * (ours.ndim - 4)), ours, theirs)

        return jax.tree.map(mix, draw(own, keys[OWN_DRAW]), batches)

    def _metrics(self, inputs: Inputs, reports: Reports, used: jax.Array) -> dict[str, Any]:
        """Each agent's are on its own batches."""
        batches = {"active": inputs.batch, "passive": inputs.batch}
        if not self.pair.shares_batches:
            batches["passive"] = jax.tree.map(lambda x: x[:, 0], inputs.passive_batches)
        metrics = {}
        for learner, (who, batch), report in zip(
            self.pair, batches.items(), (reports.active, reports.passive), strict=True
        ):
            assert batch.outcome is not None
            counted, error = batch.real & used[:, None, None], batch.outcome - report.value
            known = counted & ~jnp.isnan(batch.outcome)
            metrics[f"loss_{who}"] = tally(report.loss, counted & learner.objective.counts(batch))
            metrics[f"value_{who}"] = tally(report.value, counted)
            metrics[f"mc_error_{who}"] = tally(error, known)
            metrics[f"mc_error_abs_{who}"] = tally(jnp.abs(error), known)
        return metrics | {"frac_diff_argmax": tally(reports.disagrees, counted)}
