"""The base of agents whose state has an `experience` and a `clock`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from canter.agents.bursts import BurstAgent
from canter.agents.replay.experience import Batch, Experience, gather
from canter.data.replay import Demos
from canter.nets.preprocessing import Preprocessor
from canter.spaces import EnvSpec


class ReplayAgent(BurstAgent):
    @property
    def stored_spec(self) -> EnvSpec:
        """The spaces as replay holds them."""
        return self.spec

    @property
    def memory_size(self) -> int:
        return self.settings.memory_size if self.settings.recurrent else 0

    def batches(self, experience: Experience, starts: jax.Array, progress: jax.Array) -> Batch:
        """A whole burst's, gathered at once."""
        return jax.vmap(
            lambda one: experience.batch(self.stored_spec, self.settings, one, progress)
        )(starts)

    def demo_batches(self, demos: Demos, key: jax.Array, count: int) -> Batch:
        settings = self.settings
        starts = demos.uniform(jax.random.bits(key, (count, settings.batch_size), jnp.uint32))
        reading = settings.demo_n_step, settings.min_demo_reward
        return jax.vmap(lambda x: gather(demos, self.stored_spec, settings, x, *reading)[0])(starts)

    def mix(self, batches: Batch, shown: Batch, key: jax.Array) -> tuple[Batch, jax.Array]:
        """Puts demonstrations in place of some of `batches`, and marks those [batches, batch]."""
        (count, _, size), ratio = batches.real.shape, self.settings.demo_ratio
        if self.settings.demo_mixing == "batches":
            chosen = jax.random.uniform(key, (count, 1)) < ratio
        else:
            chosen = jnp.arange(size)[None] + 0.5 < ratio * size
        chosen = jnp.broadcast_to(chosen, (count, size))

        def either(demo: jax.Array, own: jax.Array) -> jax.Array:
            return jnp.where(chosen.reshape(count, 1, size, *(1,) * (own.ndim - 3)), demo, own)

        return jax.tree.map(either, shown, batches), chosen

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


def look(
    trunk: Any,
    head: Callable[[jax.Array], jax.Array],
    preprocessor: Preprocessor,
    batch: Batch,
    burn_in: int,
    slot: int = 0,
) -> tuple[jax.Array, jax.Array]:
    """The head's outputs at the steps, and at the rows that they bootstrap from.

    `trunk` has an `encoder` and perhaps a `gru`, whose stored memory is the `slot`th.
    """

    def encode(rows: slice) -> jax.Array:
        return trunk.encoder(preprocessor(tuple(x[rows] for x in batch.observation)))

    if not trunk.gru:
        return head(encode(slice(1))), head(encode(slice(1, 2)))
    assert batch.first is not None and batch.memory is not None
    length, size = len(batch.action), len(trunk.gru.weight)
    memory = batch.memory[0, :, slot * size : (slot + 1) * size]
    if burn_in:
        warmed = trunk.gru.unroll(encode(slice(burn_in)), batch.first[:burn_in], memory)
        memory = lax.stop_gradient(warmed[-1])
    rest = slice(burn_in, None)
    outputs = head(trunk.gru.unroll(encode(rest), batch.first[rest], memory))
    there = (jnp.arange(length)[:, None] + batch.steps).reshape(
        length, -1, *(1,) * (outputs.ndim - 2)
    )
    return outputs[:length], jnp.take_along_axis(outputs, there, 0, mode="clip")
