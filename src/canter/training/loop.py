"""The one compiled loop: act, step, learn, for as many updates as Python orders."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from canter.agents.protocol import Agent, Context, Tally
from canter.devices import Lanes
from canter.envs.protocol import Stepper
from canter.errors import UsageError
from canter.rows import Rollout, TimeStep, before_start
from canter.spaces import Array, EnvSpec

FIRST, LAST, BAD_OBSERVATION, EMPTY_MASK = 1, 2, 4, 8  # Bits of `Trace.flags`.

TRACE_ROWS = 2**18
MAX_UPDATES = 2048
MAX_METRICS = 128
_LIMB = 2**24
_INIT_AGENT, _INIT_ENV, _ACT, _STEP, _LEARN, _PRETRAIN = range(6)


class RunState(NamedTuple):
    """All that one seed carries from one update to the next."""

    agent: Any
    env: Any
    rows: TimeStep  # The latest row of each environment.
    memory: Array
    updates: Array
    steps: Array  # Real steps, as two digits of base `_LIMB`: one 32-bit integer is too small.


class Orders(NamedTuple):
    """A chunk ends after `updates`, or once it has taken `steps`. Neither changes results."""

    seed: Array
    handle: Array
    budget: Array
    reward_limit: Array
    steps: Array
    updates: Array
    pretrained: Array  # The gradient steps of pretraining so far.
    demos: Any


class Trace(NamedTuple):
    """What happened in a chunk. Only the first `updates` entries of each array are filled."""

    updates: Array
    rewards: Array  # [capacity, T, N], for the new rows.
    flags: Array  # [capacity, T, N]
    metrics: Array  # [capacity, 2, MAX_METRICS]: totals, and the counts that divide them.
    names: dict[str, None]  # The metrics' names, in order.
    info: Array = None  # [capacity, T, N, fields], if any are logged.


def _key(seed: Array, purpose: int, clock: Array | int = 0) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), purpose), clock)


def _real_steps(state: RunState) -> Array:
    high, low = state.steps.astype(jnp.float32)
    return high * _LIMB + low


def initial_state(stepper: Stepper, agent: Agent, seed: Array, demos: Any) -> RunState:
    count, state = agent.env_count, agent.init(_key(seed, _INIT_AGENT))
    return RunState(
        agent=state if demos is None else agent.meet(state, demos),
        env=stepper.init(_key(seed, _INIT_ENV)),
        rows=jax.tree.map(jnp.asarray, before_start(agent.spec, count)),
        memory=agent.blank_memory(count),
        updates=jnp.uint32(0),
        steps=jnp.zeros(2, jnp.int32),
    )


def collect(
    stepper: Stepper, lanes: Lanes, agent: Agent, state: RunState, orders: Orders, progress: Array
) -> tuple[Any, Array, Rollout, Array]:
    """The environments' state and the memory after a rollout, itself, and its logged fields."""
    ticks, count = agent.rollout_length, agent.env_count
    noise = agent.noise(_key(orders.seed, _ACT, state.updates), (ticks, count))
    step_key = _key(orders.seed, _STEP, state.updates)
    env, inputs = stepper.prepare(state.env, orders.handle, step_key, ticks, _real_steps(state))

    def tick(carry: Any, drawn: Any) -> tuple[Any, Any]:
        env, rows, memory = lanes.divide(carry)
        action, memory, extras = agent.act(state.agent, rows, memory, drawn[0], progress)
        action = action.astype(agent.spec.action_dtype).reshape(count, agent.spec.action_size)
        memory = jnp.where(rows.last[:, None], 0.0, memory)
        env, rows = stepper.step(env, rows.last, action, drawn[1])
        info, rows = rows.info, rows._replace(info=None)
        return (env, rows, memory), (rows, action, extras, info)

    start = (env, state.rows, state.memory)
    (env, _, memory), (rows, action, extras, info) = lax.scan(tick, start, (noise, inputs), ticks)
    rows = jax.tree.map(lambda old, new: jnp.concatenate([old[None], new]), state.rows, rows)
    return env, memory, Rollout(rows, action, extras, state.memory), info


def _flags(spec: EnvSpec, rows: TimeStep) -> Array:
    bad = jnp.zeros_like(rows.last)
    for entry, value in zip(spec.observations, rows.observation, strict=True):
        if value.dtype not in (jnp.uint8, jnp.bool_):
            bad |= entry.space.invalid(value).reshape(*bad.shape, -1).any(-1)
    bits = {FIRST: rows.first, LAST: rows.last, BAD_OBSERVATION: bad}
    if rows.mask is not None:
        bits[EMPTY_MASK] = spec.lacks_action(rows.mask) & ~rows.last
    return sum(jnp.where(on, jnp.uint8(bit), jnp.uint8(0)) for bit, on in bits.items())


def trace_capacity(agent: Agent) -> int:
    rows = agent.rollout_length * agent.env_count * (1 + len(agent.spec.logged) // 8)
    return int(min(MAX_UPDATES, max(1, TRACE_ROWS // rows)))


def has_begun(counters: dict[str, Any]) -> Any:
    """Whether a warm-up is over. What follows may be a thousand times slower."""
    return sum(count > 0 for count in counters.values()) > 0


class _Update(NamedTuple):
    state: RunState
    metrics: dict[str, Any]
    steps: Array = 1  # What it takes from the budget.
    rewards: Array = np.zeros((1, 1), np.float32)  # Without environments, one endless episode.
    flags: Array = np.zeros((1, 1), np.uint8)
    info: Array = None


def run_chunk(
    stepper: Stepper, lanes: Lanes, state: RunState, agent: Agent, orders: Orders
) -> tuple[RunState, Trace]:
    """Also stops early at a fault, which the trace then shows, and at the end of a warm-up."""

    def update(state: RunState, _: Array) -> _Update:
        progress = jnp.minimum(_real_steps(state) / orders.budget, 1)
        key = _key(orders.seed, _LEARN, state.updates)
        context = Context(
            key, progress, lanes.side_by_side, lanes.add_up, orders.demos, lanes.divide
        )
        if agent.settings.offline:
            learned, metrics = agent.study(state.agent, context)
            return _Update(_advance(state._replace(agent=learned), 1), metrics)
        gather = functools.partial(collect, stepper, lanes, agent, state, orders, progress)
        # Lanes that need no host repeat the rollout, which is quicker than passing it on.
        env, memory, rollout, info = lanes.side_by_side(gather)[0] if stepper.on_host else gather()
        clipped = jnp.clip(rollout.rows.reward, -orders.reward_limit, orders.reward_limit)
        seen = rollout._replace(rows=rollout.rows._replace(reward=clipped))
        learned, metrics = agent.learn(state.agent, seen, context)
        real = jnp.sum(rollout.real[:, : agent.settings.num_envs], dtype=jnp.int32)
        new, latest = (
            jax.tree.map(lambda x, k=k: x[k], rollout.rows) for k in (slice(1, None), -1)
        )
        state = _advance(state._replace(agent=learned, env=env, rows=latest, memory=memory), real)
        return _Update(state, metrics, real, new.reward, _flags(agent.spec, new), info)

    fields = 0 if agent.settings.offline else len(agent.spec.logged)
    return _repeat(update, (agent.rollout_length, agent.env_count), fields, state, agent, orders)


def pretrain_chunk(
    lanes: Lanes, state: RunState, agent: Agent, orders: Orders
) -> tuple[RunState, Trace]:
    """Gradient steps before the run's own, which its clock and its budget do not count."""

    def update(state: RunState, taken: Array) -> _Update:
        done = orders.pretrained + taken
        key, progress = _key(orders.seed, _PRETRAIN, done), done / max(agent.pretrain_steps or 0, 1)
        context = Context(key, progress, lanes.side_by_side, lanes.add_up, orders.demos)
        learned, metrics = agent.pretrain(state.agent, context)
        return _Update(state._replace(agent=learned), metrics)

    return _repeat(update, (1, 1), 0, state, agent, orders)


def _advance(state: RunState, steps: Array) -> RunState:
    carried, low = jnp.divmod(state.steps[1] + steps, _LIMB)
    return state._replace(
        updates=state.updates + 1, steps=jnp.stack([state.steps[0] + carried, low])
    )


def _repeat(
    update: Callable[[RunState, Array], _Update],
    rows: tuple[int, int],
    fields: int,
    state: RunState,
    agent: Agent,
    orders: Orders,
) -> tuple[RunState, Trace]:
    shape = (trace_capacity(agent), *rows)
    names: dict[str, None] = {}
    begun = has_begun(agent.counters(state.agent))

    def body(carry: Any) -> Any:
        state, trace, taken, _ = carry
        state, metrics, steps, rewards, flags, info = update(state, taken)
        names.update(dict.fromkeys(sorted(metrics)))
        if len(names) > MAX_METRICS:
            raise UsageError(f"An agent may report {MAX_METRICS} metrics, not {len(names)}.")
        tallies = [x if isinstance(x := metrics[name], Tally) else (x, 1) for name in names]
        values = jnp.array(tallies, jnp.float32).reshape(-1, 2).T
        values = jnp.pad(values, ((0, 0), (0, MAX_METRICS - len(names))))
        *filled, info = jax.tree.map(
            lambda table, new: lax.dynamic_update_index_in_dim(table, new, trace.updates, 0),
            (*trace[1:4], trace.info),
            (rewards, flags, values, info),
        )
        sound = (jnp.isfinite(rewards) & (flags < BAD_OBSERVATION)).all()
        trace = Trace._make((trace.updates + 1, *filled, {}, info))
        return state, trace, taken + steps, sound & jnp.isfinite(values).all()

    def goes_on(carry: Any) -> Array:
        now, trace, taken, sound = carry
        same_pace = has_begun(agent.counters(now.agent)) == begun
        return sound & same_pace & (taken < orders.steps) & (trace.updates < orders.updates)

    metrics = jnp.zeros((shape[0], 2, MAX_METRICS), jnp.float32)
    rewards, flags = jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.uint8)
    info = jnp.zeros((*shape, fields), jnp.float32) if fields else None
    empty = Trace(jnp.int32(0), rewards, flags, metrics, {}, info)
    state, trace, _, _ = lax.while_loop(goes_on, body, (state, empty, jnp.int32(0), True))
    return state, trace._replace(names=names)
