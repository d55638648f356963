"""Dreamer: act through the world model, store the rollout, and take the updates it has earned."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from canter import devices
from canter.agents.bursts import BurstAgent, Clock, longest_burst
from canter.agents.dreamer.behavior import DreamActor, Noise
from canter.agents.dreamer.learner import Learner, LearnerState
from canter.agents.dreamer.model import latents_of
from canter.agents.dreamer.simulator import DreamSimulator
from canter.agents.dreamer.windows import Store, to_stored
from canter.agents.protocol import Context
from canter.nets.preprocessing import Preprocessor
from canter.rl.distributions import describe
from canter.rl.moments import Moments, observe_rewards, reward_unit
from canter.rows import Rollout, TimeStep

DOUBLED_BYTES, DOUBLED_MEMORY = 4 * 10**8, 2048  # The largest replay and core for two lanes.
SPREAD_ROWS = 1024


class State(NamedTuple):
    learner: LearnerState
    store: Store
    clock: Clock
    preprocessor: Preprocessor
    rewards: Moments | None


class DreamerAgent(BurstAgent):
    @property
    def memory_size(self) -> int:
        return int(self.settings.memory_size)

    @property
    def lanes(self) -> int:
        """Each takes half of a batch, and holds a replay and a network of its own."""
        settings = self.settings
        small = settings.replay_capacity * settings.row_bytes(self.spec) <= DOUBLED_BYTES
        small &= settings.memory_size <= DOUBLED_MEMORY
        return 2 if small and settings.batch_size % 2 == 0 and devices.on_cpu() else 1

    @property
    def spreads(self) -> bool:
        """Two devices may round otherwise than one, so only the presets' large batches take two."""
        return bool(self.settings.batch_size * self.settings.window_length >= SPREAD_ROWS)

    def init(self, key: jax.Array) -> State:
        spec, settings = self.spec, self.settings
        preprocessor = Preprocessor(spec, settings)
        return State(
            Learner(spec, settings, preprocessor, reward_unit(None)).init(key),
            Store.empty(spec, settings),
            Clock.start(owed=settings.update_every),  # The first update ends the warm-up.
            preprocessor,
            Moments.empty() if settings.normalize_rewards else None,
        )

    def actor(self, state: State) -> DreamActor:
        model, policy, _ = state.learner.weights
        return DreamActor(state.preprocessor, model.filter, policy, model.filter.start())

    def simulator(self, state: State) -> DreamSimulator:
        model, discount = state.learner.weights.model, jnp.float32(self.settings.discount)
        return DreamSimulator(state.preprocessor, model, reward_unit(state.rewards), discount)

    def inspect(self, state: State, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        actor = self.actor(state)
        memory, latents = actor.perceive(observation, mask, memory, None)
        value = state.learner.weights.critic.mean(memory, latents) * reward_unit(state.rewards)
        return {"value": value, **describe(actor.policy(memory, latents, mask), self.spec.action)}

    def noise(self, key: jax.Array, batch_shape: tuple[int, ...]) -> Noise:
        return Noise.draw(self.spec, latents_of(self.settings), key, batch_shape)

    def act(
        self, state: State, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        actor, warming_up = self.actor(state), state.clock.updates == 0
        stored = to_stored(memory) if self.settings.carry_memory else None
        return *actor.act(rows.observation, rows.mask, memory, noise, warming_up), stored

    def learn(self, state: State, rollout: Rollout, context: Context) -> tuple[State, Any]:
        settings, store, real = self.settings, state.store.add(rollout), rollout.real
        acted_on = jax.tree.map(lambda x: x[:-1], rollout.rows.observation)
        preprocessor = state.preprocessor.update(acted_on, real)
        rewards = observe_rewards(state.rewards, rollout.rows.reward[1:], real)
        clock, count = state.clock.advance(settings, real, store.replay.count() > 0)
        learner = Learner(self.spec, settings, preprocessor, reward_unit(rewards), self.lanes)

        @jax.jit  # So that it is traced once.
        def update(index: jax.Array, current: LearnerState, queue: Any) -> Any:
            draw_key, key = jax.random.split(jax.random.fold_in(context.key, index))
            queue, starts = store._replace(queue=queue).draw(settings, draw_key)
            shares = starts.reshape(self.lanes, -1)
            gradients, report, spread = learner.gradients(
                current, lambda share: store.read(settings, shares[share]), key, context.add_up
            )
            number = state.clock.updates + index
            current = learner.improve(
                current._replace(spread=spread), gradients, number, context.progress
            )
            refreshed = None if report.memory is None else (starts, to_stored(report.memory))
            return current, queue, report.metrics, refreshed

        def body(index: jax.Array, carry: Any) -> Any:
            current, queue, metrics, refreshed = update(index, *carry[:2])
            tables = jax.tree.map(lambda table, x: table.at[index].set(x), carry[3], refreshed)
            return current, queue, jax.tree.map(jnp.add, carry[2], metrics), tables

        longest, begin = longest_burst(settings) + 1, (state.learner, store.queue)
        metrics, tables = update.eval_shape(jnp.int32(0), *begin)[2:]
        metrics = jax.tree.map(jnp.zeros_like, metrics)
        tables = jax.tree.map(lambda x: jnp.zeros((longest, *x.shape), x.dtype), tables)
        learned, queue, metrics, tables = lax.fori_loop(0, count, body, (*begin, metrics, tables))
        store = store._replace(queue=queue)
        if tables:
            store = store.refresh(tables[0], tables[1].swapaxes(0, 1), jnp.arange(longest) < count)
        return State(learned, store, clock, preprocessor, rewards), metrics

    def describe(self, state: State) -> str:
        settings, weights = self.settings, state.learner.weights
        encoders = zip(
            state.preprocessor.pictures, weights.model.filter.encoder.pictures, strict=True
        )
        stages = [
            f"{picture} > {part.plan if part else 'flat'}" for picture, part in encoders if picture
        ]
        stages = [str(own)] if (own := weights.model.filter.encoder.own) else stages
        classes = f"x{settings.classes}" if settings.latent_kind == "categorical" else " Gaussian"
        stages += [f"memory {settings.memory_size} and {settings.latents}{classes} latents"]
        stages += [f"{'x'.join(map(str, settings.hidden_sizes))} {settings.activation}"]
        count = sum(leaf.size for leaf in jax.tree.leaves(weights))
        rows = state.store.replay.layout.size
        return f"{' > '.join(stages)} ({count:,} weights); replay of {rows:,} rows"

    def memory_advice(self, excess: int) -> str:
        return "Lower replay_capacity, batch_size or window_length, or choose a smaller preset."
