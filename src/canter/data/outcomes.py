"""Monte Carlo returns of replay's rows, filled in when their episodes end."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from canter.data.replay import Replay, take
from canter.spaces import Array

STRIDE = 32  # Ticks that are filled in at a time.


def unknown_returns(replay: Replay) -> Array:
    """NaN marks a return that is not known: its episode is open, or a time limit cut it."""
    return jnp.full(replay.layout.size, jnp.nan, jnp.float32)


def fill_returns(returns: Array, replay: Replay, ticks: int, discount: Array) -> Array:
    """Follows `replay.add`. Walks back from the newest row as far as any new ending reaches."""
    layout = replay.layout
    stride = min(STRIDE, layout.ticks)
    newest = (replay.head - 1) % layout.ticks * layout.width + jnp.arange(layout.width)

    def back(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, terminal, is_reset = row
        value = jnp.where(is_reset, jnp.nan, reward + jnp.where(terminal, 0.0, discount * later))
        return value, value

    def walk(carry: Any) -> Any:
        returns, done, later, _ = carry
        ages = done + 1 + jnp.arange(stride)[:, None]
        here = replay.after(newest[None], -jnp.minimum(ages, layout.ticks - 1))
        arrival = replay.read(replay.after(here, 1))
        rows = (arrival.reward, arrival.terminal, take(replay.rows.last, here))
        later, values = lax.scan(back, later, rows)
        was_unknown = jnp.isnan(take(returns, here[-1])) | (ages[-1] <= ticks)
        returns = returns.at[jnp.where(ages < replay.filled, here, layout.size)].set(
            values, mode="drop"
        )
        more = (done + stride < ticks) | jnp.any(was_unknown & ~jnp.isnan(later))
        return returns, done + stride, later, more & (done + stride + 1 < replay.filled)

    unknown = jnp.full(layout.width, jnp.nan, jnp.float32)
    start = (returns.at[newest].set(unknown), jnp.int32(0), unknown, jnp.bool_(True))
    return jax.lax.while_loop(lambda carry: carry[3], walk, start)[0]
