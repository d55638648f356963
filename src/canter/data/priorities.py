"""Drawing replay's rows in proportion to their priorities (Schaul et al., 2016)."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from canter.data.replay import Replay, take
from canter.spaces import Array

FAN = 16  # Children of each node. A wide tree is shallow, and a level costs one vector operation.


class Priorities(NamedTuple):
    """A tree of sums. Each level is [nodes, FAN]: the leaves come first, and the root last."""

    levels: tuple[Array, ...]
    highest: Array  # So far. A new row gets it, so that it is soon drawn.

    @classmethod
    def empty(cls, size: int) -> Self:
        levels: list[Array] = []
        while size > 1 or not levels:
            size = -(-size // FAN)
            levels.append(jnp.zeros((size, FAN), jnp.float32))
        return cls(tuple(levels), jnp.float32(1))

    def _set(self, where: Array, values: Array) -> Self:
        levels = []
        for level in self.levels:
            where, child = where // FAN, where % FAN
            # A row that is named twice takes the larger value, whichever is written last.
            levels.append(level.at[where, child].set(0).at[where, child].max(values))
            values = take(levels[-1], where).sum(-1)  # Sums are made afresh, so they cannot drift.
        return self._replace(levels=tuple(levels))

    def admit(self, replay: Replay, ticks: int, enabled: Array | bool = True) -> Self:
        """Follows `replay.add`: new starts can be drawn, and rows near the seam cannot."""
        layout = replay.layout
        places = (replay.head + jnp.arange(-ticks - layout.ahead, layout.behind)) % layout.ticks
        where = (places[:, None] * layout.width + jnp.arange(layout.width)[None]).ravel()
        fresh = jnp.where(replay.is_start(where), self.highest, 0.0)
        return self._set(where, jnp.where(enabled, fresh, self.of(where)))

    def update(self, where: Array, values: Array, chosen: Array) -> Self:
        """Gives new priorities to the `chosen` ones among rows that were drawn."""
        where, values, chosen = (x.ravel() for x in jnp.broadcast_arrays(where, values, chosen))
        # The others repeat the first entry. If that is not chosen, none is, and nothing changes.
        first = jnp.where(chosen[0], values[0], self.of(where[0]))
        changed = self._set(jnp.where(chosen, where, where[0]), jnp.where(chosen, values, first))
        return changed._replace(highest=jnp.maximum(self.highest, jnp.max(values * chosen)))

    def of(self, where: Array) -> Array:
        return self.levels[0][where // FAN, where % FAN]

    def draw(self, bits: Array) -> Array:
        """A row for each random uint32 in `bits` [..., batch], from equal strata of the total."""
        size = bits.shape[-1]
        strata = jnp.broadcast_to(jnp.arange(size), bits.shape)
        rest = ((strata + bits * 2.0**-32) * (self.levels[-1].sum() / size)).ravel()
        node = jnp.zeros(rest.shape, jnp.int32)
        earlier = np.triu(np.ones((FAN, FAN), np.float32), 1)
        for level in reversed(self.levels):
            masses = take(level, node)
            before = jnp.matmul(masses, earlier, precision=jax.lax.Precision.HIGHEST)
            # The last child that begins in time and has any mass, so rounding finds no empty one.
            reached = (before <= rest[:, None]) & (masses > 0)
            node = node * FAN + jnp.max(jnp.where(reached, jnp.arange(FAN)[None], 0), -1)
            rest -= jnp.max(jnp.where(reached, before, 0.0), -1)
        return node.reshape(bits.shape)

    def importance(self, where: Array, exponent: Array) -> Array:
        """Weights that undo the bias of drawing by priority. A batch's largest is 1."""
        priority = jnp.maximum(self.of(where), 1e-30)
        return (jnp.min(priority, -1, keepdims=True) / priority) ** exponent
