"""Monte Carlo returns of replay's rows, filled in when their episodes end."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from canter.data.replay import Replay, take
from canter.spaces import Array

STRIDE = 32  # Ticks that are filled in at a time.


def unknown_returns(replay: Replay) -> Array:
    """NaN marks a return that is not known, because its episode is still open."""
    return jnp.full(replay.layout.size, jnp.nan, jnp.float32)


def fill_returns(
    returns: Array, replay: Replay, values: Array, discount: Array, enabled: Array | bool
) -> Array:
    """Follows `replay.add`. Walks back from the newest row as far as any new ending reaches.

    `values` [ticks, width] are estimates for the new rows. That of a final row stands for the
    rewards that a time limit cut off: leaving such episodes out would keep only the failures.
    """
    layout, ticks = replay.layout, len(values)
    stride = min(STRIDE, layout.ticks)
    newest = (replay.head - 1) % layout.ticks * layout.width + jnp.arange(layout.width)
    new = replay.window(newest, 1 - ticks, 1)
    tails = jnp.where(take(replay.rows.last, new), values, jnp.nan)
    returns = returns.at[jnp.where(enabled, new, layout.size)].set(tails, mode="drop")

    def back(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, terminal, is_final, old = row
        value = jnp.where(is_final, old, reward + jnp.where(terminal, 0.0, discount * later))
        return value, value

    def walk(carry: Any) -> Any:
        returns, done, later, _ = carry
        ages = done + 1 + jnp.arange(stride)[:, None]
        here = replay.after(newest[None], -jnp.minimum(ages, layout.ticks - 1))
        arrival, old = replay.read(replay.after(here, 1)), take(returns, here)
        rows = (arrival.reward, arrival.terminal, take(replay.rows.last, here), old)
        later, found = lax.scan(back, later, rows)
        stored = jnp.where(ages < replay.filled, here, layout.size)
        is_news = jnp.isnan(old[-1]) & ~jnp.isnan(later)
        done += stride
        more = ((done < ticks) | is_news.any()) & (done + 1 < replay.filled)
        return returns.at[stored].set(found, mode="drop"), done, later, more

    start = (returns, jnp.int32(0), tails[-1], jnp.asarray(enabled))
    return lax.while_loop(lambda carry: carry[3], walk, start)[0]
