"""The rhythm of learning from replay: after each rollout, a burst of gradient steps."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from canter.agents.protocol import Agent, Tally

_MOST_STEPS = 2**31 - 2**29  # The count stops here, beyond every schedule and short of overflow.


class Clock(NamedTuple):
    steps: jax.Array
    owed: jax.Array  # Steps that have not yet earned a gradient step.
    updates: jax.Array  # Gradient steps.

    @classmethod
    def start(cls, owed: int = 0) -> Self:
        return cls(*jnp.array([0, owed, 0], jnp.int32))

    def advance(self, settings: Any, real: jax.Array, ready: jax.Array) -> tuple[Self, jax.Array]:
        """Counts a rollout's `real` steps, and gives the gradient steps that they earn."""
        taken = jnp.sum(real, dtype=jnp.int32)
        steps = jnp.minimum(self.steps + taken, _MOST_STEPS)
        earning = jnp.clip(steps - jnp.int32(settings.warmup_steps), 0, taken * ready)
        begun = ready & (steps >= settings.warmup_steps)
        count = begun * ((self.owed + earning) // settings.update_every)
        owed = self.owed + earning - count * settings.update_every
        return type(self)(steps, owed, self.updates + count), count

    def epsilon(self, settings: Any) -> jax.Array:
        fallen = jnp.clip((self.steps - settings.warmup_steps) / settings.exploration_steps, 0, 1)
        return settings.epsilon_start + fallen * (settings.epsilon_end - settings.epsilon_start)

    def copies_due(self, settings: Any, count: jax.Array) -> jax.Array:
        """After which of the burst's `count` gradient steps the target network is refreshed."""
        numbers = self.updates - count + 1 + jnp.arange(longest_burst(settings))
        return numbers % target_period(settings) == 0


class BurstAgent(Agent):
    """An agent whose state has a `clock`."""

    @property
    def replays(self) -> bool:
        return True

    def counters(self, state: Any) -> dict[str, jax.Array]:
        return {"gradient_steps": state.clock.updates}


def target_period(settings: Any) -> jax.Array:
    """In gradient steps."""
    return jnp.maximum(jnp.int32(settings.target_every / settings.update_every + 0.5), 1)


def longest_burst(settings: Any) -> int:
    return -(-settings.rollout_length * settings.num_envs // settings.update_every)


def when[State](condition: jax.Array, change: Callable[[State], State], state: State) -> State:
    """Unlike `lax.cond`, a loop that runs once or not at all leaves the state in place."""
    start: tuple[Any, State] = (condition, state)
    return lax.while_loop(lambda c: c[0], lambda c: (False, change(c[1])), start)[1]


def run_burst[State](
    step: Callable[[State, Any], tuple[State, Any]], state: State, inputs: Any, count: jax.Array
) -> tuple[State, Any]:
    """A `scan` over only the first `count` of `inputs`. The other outputs are zero.

    The outputs are float32 arrays of one shape, and are kept as one to save operations.
    """

    def chosen(index: Any) -> Any:
        return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False), inputs)

    traced = jax.jit(step)  # So that it is traced once.
    shapes, structure = jax.tree.flatten(traced.eval_shape(state, chosen(0))[1])
    length = len(jax.tree.leaves(inputs)[0])

    def body(index: jax.Array, carry: Any) -> Any:
        state, outputs = traced(carry[0], chosen(index))
        row = jnp.stack(jax.tree.leaves(outputs))
        return state, lax.dynamic_update_index_in_dim(carry[1], row, index, 0)

    table = jnp.zeros((length, len(shapes), *shapes[0].shape), jnp.float32)
    state, table = lax.fori_loop(0, count, body, (state, table))
    return state, jax.tree.unflatten(structure, list(table.swapaxes(0, 1)))


def tally(values: jax.Array, counted: jax.Array) -> Tally:
    return Tally(jnp.sum(jnp.where(counted, values, 0.0)), jnp.sum(counted, dtype=jnp.float32))
