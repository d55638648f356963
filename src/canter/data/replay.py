"""A ring of the latest rows, which lives in the compiled loop and is updated in place.

Row `tick * width + environment` is followed by the row `width` further on, round the ring. A
*start* is a row that a real step left, with the `behind` rows before it and the `ahead` rows after
it in the ring, so no window that a learner reads can cross the seam.
"""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.rows import Rollout, TimeStep, before_start
from canter.spaces import Array, Entry, EnvSpec

SAMPLED_STEPS = 2**14


class Layout(NamedTuple):
    entries: tuple[Entry, ...]
    ticks: int
    width: int  # Environments.
    behind: int
    ahead: int

    @classmethod
    def of(cls, spec: EnvSpec, capacity: int, width: int, behind: int, ahead: int) -> Self:
        return cls(spec.observations, capacity // width, width, behind + spec.stack_size - 1, ahead)

    @property
    def size(self) -> int:
        return self.ticks * self.width


def _newest_frames(entries: tuple[Entry, ...], rows: TimeStep) -> TimeStep:
    """Rows [count, ...] with each observation flat, and a stack cut down to its newest frame."""
    pairs = zip(entries, rows.observation, strict=True)
    kept = (x[:, -1] if entry.stack_padding else x for entry, x in pairs)
    return rows._replace(observation=tuple(x.reshape(len(x), -1) for x in kept))


def take(table: Array, where: Array) -> Array:
    return table.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Rows(eqx.Module):
    rows: TimeStep
    action: Array  # Taken at that row.
    extras: Any  # What acting attached to it.
    layout: Layout = eqx.field(static=True)

    def after(self, where: Array, ticks: Array | int) -> Array:
        """The rows of the same environments, so many ticks later or, if negative, earlier."""
        size = self.layout.size
        moved = where + ticks * self.layout.width
        return jnp.where(moved < 0, moved + size, jnp.where(moved >= size, moved - size, moved))

    def window(self, where: Array, begin: int, end: int) -> Array:
        """[end - begin, ...]: consecutive rows, counted from `where`."""
        return self.after(where[None], jnp.arange(begin, end).reshape(-1, *(1,) * where.ndim))

    def read(self, where: Array) -> TimeStep:
        """Rows as the environment gave them. The compiler drops the fields that go unused."""
        rows = jax.tree.map(lambda table: take(table, where), self.rows)
        parts = zip(self.layout.entries, self.rows.observation, rows.observation, strict=True)
        observation = tuple(
            (self._stack(entry, table, where) if entry.stack_padding else value).reshape(
                where.shape + entry.space.shape
            )
            for entry, table, value in parts
        )
        return rows._replace(observation=observation)

    def _stack(self, entry: Entry, frames: Array, where: Array) -> Array:
        places, inside = [where], [jnp.ones_like(where, bool)]
        for _ in range(entry.space.shape[0] - 1):
            goes_back = ~take(self.rows.first, places[0])
            places.insert(0, jnp.where(goes_back, self.after(places[0], -1), places[0]))
            inside.insert(0, goes_back)
        stack = take(frames, jnp.stack(places, -1))
        if entry.stack_padding == "zero":
            return jnp.where(jnp.stack(inside, -1)[..., None], stack, jnp.zeros_like(stack))
        return stack


class Demos(Rows):
    """Whole episodes, end to end, as if from one environment. They never change."""

    steps: Array  # The rows that a step left.

    def uniform(self, bits: Array) -> Array:
        """A start for each random uint32 in `bits`."""
        return take(self.steps, (bits % jnp.uint32(len(self.steps))).astype(jnp.int32))

    def after(self, where: Array, ticks: Array | int) -> Array:
        return (where + ticks) % self.layout.size  # A window may be longer than all of them.

    def sample(self) -> Array:
        """Enough evenly spread starts for statistics."""
        return self.steps[:: -(-len(self.steps) // SAMPLED_STEPS)]


class Replay(Rows):
    # Rows that a real step left, in order and round a ring of their own. Drawing from this list
    # is exactly uniform, however many rows are resets.
    steps: Array
    steps_before: Array  # For each tick, the place in that list where its rows begin.
    steps_head: Array
    head: Array  # The tick that is written next.
    filled: Array  # Ticks.

    @classmethod
    def empty(cls, spec: EnvSpec, layout: Layout, action: Any, extras: Any = None) -> Self:
        """`action` and `extras` are examples from one row."""
        row = jax.tree.map(lambda x: x[0], _newest_frames(layout.entries, before_start(spec, 1)))
        tables = jax.tree.map(
            lambda x: jnp.zeros((layout.size, *x.shape), x.dtype), (row, action, extras)
        )
        lists = (jnp.zeros(size, jnp.int32) for size in (layout.size, layout.ticks, (), (), ()))
        return cls(*tables, layout, *lists)  # type: ignore[call-arg]

    def add(self, rollout: Rollout, enabled: Array | bool = True) -> Self:
        """Stores all but the rollout's last row, which the next rollout begins with."""
        layout, (ticks, width) = self.layout, rollout.real.shape
        places = (self.head + jnp.arange(ticks)) % layout.ticks
        where = (places[:, None] * width + jnp.arange(width)[None]).ravel()

        def write(table: Array, where: Array, new: Array, chosen: Array | bool = True) -> Array:
            return table.at[jnp.where(chosen & enabled, where, len(table))].set(new, mode="drop")

        new = (jax.tree.map(lambda x: x[:-1], rollout.rows), rollout.action, rollout.extras)
        rows, *others = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), new)
        tables = jax.tree.map(
            lambda table, x: write(table, where, x),
            (self.rows, self.action, self.extras),
            (_newest_frames(layout.entries, rows), *others),
        )
        real = rollout.real.ravel()
        listed = (self.steps_head + jnp.cumsum(real, dtype=jnp.int32) - real) % layout.size
        return type(self)(
            *tables,
            steps=write(self.steps, listed, where, real),
            steps_before=write(self.steps_before, places, listed[::width]),
            steps_head=(self.steps_head + enabled * real.sum(dtype=jnp.int32)) % layout.size,
            head=(self.head + enabled * ticks) % layout.ticks,
            filled=jnp.minimum(self.filled + enabled * ticks, layout.ticks),
            layout=layout,
        )  # type: ignore[misc]

    def _start_ages(self, capacity: int | None) -> tuple[Array, int]:
        """Starts are older than the second of these, in ticks, and no older than the first."""
        layout = self.layout
        ticks = layout.ticks if capacity is None else capacity // layout.width
        # Until the ring is full, an episode's start hides whatever lies behind the oldest row.
        return jnp.minimum(self.filled, ticks - layout.behind), layout.ahead

    def _listed(self, capacity: int | None) -> tuple[Array, Array]:
        """Where the starts end in `steps`, and how many there are."""
        layout, (oldest, youngest) = self.layout, self._start_ages(capacity)
        begin, end = (
            take(self.steps_before, (self.head - age) % layout.ticks) for age in (oldest, youngest)
        )
        return end, jnp.where(oldest > youngest, (end - begin) % layout.size, 0)

    def count(self, capacity: int | None = None) -> Array:
        """The starts among the latest `capacity` rows."""
        return self._listed(capacity)[1]

    def uniform(self, bits: Array, capacity: int | None = None) -> Array:
        """A start for each random uint32 in `bits`, from the latest `capacity` rows."""
        end, count = self._listed(capacity)
        back = (bits % jnp.maximum(count, 1).astype(jnp.uint32)).astype(jnp.int32)
        return take(self.steps, (end - 1 - back) % self.layout.size)

    def is_start(self, where: Array) -> Array:
        oldest, youngest = self._start_ages(None)
        age = (self.head - 1 - where // self.layout.width) % self.layout.ticks + 1
        return (youngest < age) & (age <= oldest) & ~take(self.rows.last, where)
