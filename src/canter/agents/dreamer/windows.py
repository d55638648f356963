"""Which windows Dreamer replays, and the memory that it stores beside their rows."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.data.replay import Layout, Replay, take
from canter.rows import Rollout, TimeStep
from canter.spaces import EnvSpec

_STORED_ONE = 2**15 - 1  # Memory lies between -1 and 1, and is stored in 16 bits.


def to_stored(memory: jax.Array) -> jax.Array:
    return jnp.round(memory * _STORED_ONE).astype(jnp.int16)


class Windows(NamedTuple):
    rows: TimeStep  # [span, N, ...]
    action: jax.Array  # [T, N, action_size]
    memory: jax.Array  # [N, size], before the first row.


def favor_endings(replay: Replay, starts: jax.Array, span: int) -> jax.Array:
    """Moves each window back until its first ending is its last row, or it can go no further."""
    ends = replay.read(replay.window(starts, 0, span)).last
    wanted = jnp.where(ends.any(0), span - 1 - jnp.argmax(ends, 0), 0)
    # A row before the episode's first, or before the oldest that is stored, is not a start.
    behind = replay.is_start(replay.window(starts, 1 - span, 0)[::-1])
    room = jnp.cumprod(behind, 0, jnp.int32).sum(0)
    return replay.after(starts, -jnp.minimum(wanted, room).astype(jnp.int32))


class Queue(NamedTuple):
    """New rows, cut into windows that do not overlap, which wait to be replayed once."""

    age: jax.Array  # In ticks, of the oldest window's first row.
    served: jax.Array  # Environments whose window of that age has had its turn.

    def grow(self, layout: Layout, ticks: int) -> Self:
        """Drops the oldest windows if they come faster than updates take them."""
        return self._replace(age=jnp.minimum(self.age, 2 * layout.ahead + 1) + ticks)

    def serve(self, replay: Replay, starts: jax.Array, length: int) -> tuple[Self, jax.Array]:
        """Puts waiting windows in the place of the first `starts`."""
        layout = replay.layout
        complete = jnp.maximum(self.age - layout.ahead - 1 + length, 0) // length
        count = jnp.clip(complete * layout.width - self.served, 0, len(starts))
        turn, environment = jnp.divmod(self.served + jnp.arange(len(starts)), layout.width)
        fresh = (replay.head - self.age + turn * length) % layout.ticks * layout.width + environment
        done, served = jnp.divmod(self.served + count, layout.width)
        starts = jnp.where(jnp.arange(len(starts)) < count, fresh, starts)
        return type(self)(self.age - done * length, served), starts


class Store(NamedTuple):
    replay: Replay
    queue: Queue

    @classmethod
    def empty(cls, spec: EnvSpec, settings: Any) -> Self:
        layout = Layout.of(spec, settings.replay_capacity, settings.num_envs, 0, settings.span - 1)
        action = jnp.zeros(spec.action_size, spec.action_dtype)
        memory = jnp.zeros(settings.memory_size, jnp.int16) if settings.carry_memory else None
        queue = Queue(jnp.int32(-1), jnp.int32(0))  # The first row only stands before the start.
        return cls(Replay.empty(spec, layout, action, memory), queue)

    def add(self, rollout: Rollout) -> Self:
        queue = self.queue.grow(self.replay.layout, len(rollout.action))
        return type(self)(self.replay.add(rollout), queue)

    def draw(self, settings: Any, key: jax.Array) -> tuple[Queue, jax.Array]:
        """The queue afterwards, and a batch of starts."""
        starts = self.replay.uniform(jax.random.bits(key, (settings.batch_size,), jnp.uint32))
        if settings.favor_endings:
            starts = favor_endings(self.replay, starts, settings.span)
        if settings.fresh_first:
            return self.queue.serve(self.replay, starts, settings.window_length)
        return self.queue, starts

    def read(self, settings: Any, starts: jax.Array) -> Windows:
        replay, where = self.replay, self.replay.window(starts, 0, settings.span)
        memory = jnp.zeros((len(starts), settings.memory_size), jnp.float32)
        if settings.carry_memory:
            memory = take(replay.extras, starts).astype(jnp.float32) * (1 / _STORED_ONE)
        return Windows(
            replay.read(where), take(replay.action, where[: settings.window_length]), memory
        )

    def refresh(self, starts: jax.Array, stored: jax.Array, used: jax.Array) -> Self:
        """Writes back the memories [T - 1, batches, N, size] of the rows after the `starts`."""
        replay = self.replay
        where, beyond = replay.window(starts, 1, len(stored) + 1), len(replay.extras)
        where = jnp.where(used[None, :, None], where, beyond).ravel()
        # Windows overlap, and an accelerator would let any of a row's writers win.
        order = jnp.argsort(where)
        beaten = order[:-1], where[order[:-1]] == where[order[1:]]
        where = where.at[beaten[0]].max(beyond * beaten[1])
        table = replay.extras.at[where].set(stored.reshape(len(where), -1), mode="drop")
        return self._replace(replay=eqx.tree_at(lambda old: old.extras, replay, table))
