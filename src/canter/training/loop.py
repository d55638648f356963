"""The one compiled loop: act, step, learn, for as many updates as Python orders."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from canter import devices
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
SMALL_NETWORK = 50_000  # Weights.
_LIMB = 2**24
_INIT_AGENT, _INIT_ENV, _ACT, _STEP, _LEARN = range(5)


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


class Trace(NamedTuple):
    """What happened in a chunk. Only the first `updates` entries of each array are filled."""

    updates: Array
    rewards: Array  # [capacity, T, N], for the new rows.
    flags: Array  # [capacity, T, N]
    metrics: Array  # [capacity, 2, MAX_METRICS]: totals, and the counts that divide them.
    names: dict[str, None]  # The metrics' names, in order.


def _key(seed: Array, purpose: int, clock: Array | int = 0) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), purpose), clock)


def _real_steps(state: RunState) -> Array:
    high, low = state.steps.astype(jnp.float32)
    return high * _LIMB + low


def initial_state(stepper: Stepper, agent: Agent, seed: Array) -> RunState:
    count = agent.env_count
    return RunState(
        agent=agent.init(_key(seed, _INIT_AGENT)),
        env=stepper.init(_key(seed, _INIT_ENV)),
        rows=jax.tree.map(jnp.asarray, before_start(agent.spec, count)),
        memory=agent.blank_memory(count),
        updates=jnp.uint32(0),
        steps=jnp.zeros(2, jnp.int32),
    )


def collect(
    stepper: Stepper, agent: Agent, state: RunState, orders: Orders, progress: Array
) -> tuple[Any, Array, Rollout]:
    """One rollout, and the environments' state and the memory after it."""
    ticks, count = agent.rollout_length, agent.env_count
    noise = agent.noise(_key(orders.seed, _ACT, state.updates), (ticks, count))
    step_key = _key(orders.seed, _STEP, state.updates)
    env, inputs = stepper.prepare(state.env, orders.handle, step_key, ticks, _real_steps(state))

    def tick(carry: Any, drawn: Any) -> tuple[Any, Any]:
        env, rows, memory = carry
        action, memory, extras = agent.act(state.agent, rows, memory, drawn[0], progress)
        action = action.astype(agent.spec.action_dtype).reshape(count, agent.spec.action_size)
        memory = jnp.where(rows.last[:, None], 0.0, memory)
        env, rows = stepper.step(env, rows.last, action, drawn[1])
        return (env, rows, memory), (rows, action, extras)

    start = (env, state.rows, state.memory)
    (env, _, memory), (rows, action, extras) = lax.scan(tick, start, (noise, inputs), ticks)
    rows = jax.tree.map(lambda old, new: jnp.concatenate([old[None], new]), state.rows, rows)
    return env, memory, Rollout(rows, action, extras, state.memory)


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
    rows = agent.rollout_length * agent.env_count
    return int(min(MAX_UPDATES, max(1, TRACE_ROWS // rows)))


def has_begun(counters: dict[str, Any]) -> Any:
    """Whether a warm-up is over. What follows may be a thousand times slower."""
    return sum(count > 0 for count in counters.values()) > 0


def run_chunk(
    stepper: Stepper, lanes: Lanes, state: RunState, agent: Agent, orders: Orders
) -> tuple[RunState, Trace]:
    """Also stops early at a fault, which the trace then shows, and at the end of a warm-up."""
    shape = (trace_capacity(agent), agent.rollout_length, agent.env_count)
    names: dict[str, None] = {}
    begun = has_begun(agent.counters(state.agent))

    def update(carry: Any) -> Any:
        state, trace, taken, _ = carry
        progress = jnp.minimum(_real_steps(state) / orders.budget, 1)
        gather = functools.partial(collect, stepper, agent, state, orders, progress)
        # Lanes that need no host repeat the rollout, which is quicker than passing it on.
        env, memory, rollout = lanes.side_by_side(gather)[0] if stepper.on_host else gather()
        key = _key(orders.seed, _LEARN, state.updates)
        context = Context(key, progress, lanes.side_by_side, lanes.add_up)
        clipped = jnp.clip(rollout.rows.reward, -orders.reward_limit, orders.reward_limit)
        seen = rollout._replace(rows=rollout.rows._replace(reward=clipped))
        learned, metrics = agent.learn(state.agent, seen, context)

        names.update(dict.fromkeys(sorted(metrics)))
        if len(names) > MAX_METRICS:
            raise UsageError(f"An agent may report {MAX_METRICS} metrics, not {len(names)}.")
        tallies = [x if isinstance(x := metrics[name], Tally) else (x, 1) for name in names]
        values = jnp.array(tallies, jnp.float32).reshape(-1, 2).T
        values = jnp.pad(values, ((0, 0), (0, MAX_METRICS - len(names))))
        new = jax.tree.map(lambda x: x[1:], rollout.rows)
        flags = _flags(agent.spec, new)
        tables = zip(trace[1:4], (new.reward, flags, values), strict=True)
        filled = [lax.dynamic_update_index_in_dim(a, b, trace.updates, 0) for a, b in tables]
        sound = (jnp.isfinite(new.reward) & (flags < BAD_OBSERVATION)).all()

        real = jnp.sum(rollout.real[:, : agent.settings.num_envs], dtype=jnp.int32)
        carried, low = jnp.divmod(state.steps[1] + real, _LIMB)
        steps = jnp.stack([state.steps[0] + carried, low])
        latest = jax.tree.map(lambda x: x[-1], rollout.rows)
        state = RunState(learned, env, latest, memory, state.updates + 1, steps)
        trace = Trace._make((trace.updates + 1, *filled, {}))
        return state, trace, taken + real, sound & jnp.isfinite(values).all()

    def goes_on(carry: Any) -> Array:
        now, trace, taken, sound = carry
        same_pace = has_begun(agent.counters(now.agent)) == begun
        return sound & same_pace & (taken < orders.steps) & (trace.updates < orders.updates)

    metrics = jnp.zeros((shape[0], 2, MAX_METRICS), jnp.float32)
    empty = Trace(
        jnp.int32(0), jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.uint8), metrics, {}
    )
    state, trace, _, _ = lax.while_loop(goes_on, update, (state, empty, jnp.int32(0), True))
    return state, trace._replace(names=names)


class Program(NamedTuple):
    """The compiled functions for one agent's structure and one kind of environment."""

    like: RunState  # The state's shapes.
    init: Any  # (agent, seed) -> state
    chunk: Any  # (state, agent, orders) -> state, trace. It consumes the state.
    bytes: int  # The memory that a chunk needs on each lane.


def state_bytes(stepper: Stepper, agent: Agent) -> int:
    like = _prepare(stepper, jax.tree.structure(agent))[2]
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(like))


def compile_program(stepper: Stepper, agent: Agent, lanes: Lanes) -> Program:
    return _compile(stepper, jax.tree.structure(agent), lanes)


_NUMBER, _WHOLE = (jax.ShapeDtypeStruct((), kind) for kind in (jnp.float32, jnp.int32))


@functools.lru_cache(maxsize=16)
def _prepare(stepper: Stepper, structure: Any) -> tuple[Any, Any, RunState]:
    """The agent's shapes, the function that makes a state, and the state's shapes."""
    agent = structure.unflatten([_NUMBER] * structure.num_leaves)
    init = jax.jit(functools.partial(initial_state, stepper))
    like = init.eval_shape(agent, _WHOLE)
    return agent, init, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), like)


@functools.lru_cache(maxsize=16)
def _compile(stepper: Stepper, structure: Any, lanes: Lanes) -> Program:
    agent, init, like = _prepare(stepper, structure)
    actor = jax.eval_shape(type(agent).actor, agent, like.agent)
    small = sum(leaf.size for leaf in jax.tree.leaves(actor)) <= SMALL_NETWORK
    chunk = jax.jit(
        lanes.spread(functools.partial(run_chunk, stepper, lanes)),
        in_shardings=lanes.sharding,
        out_shardings=lanes.sharding,
        donate_argnums=0,
        compiler_options=devices.compiler_options(
            split=not small and agent.lanes < devices.core_count()
        ),
    )
    orders = Orders(_WHOLE, _WHOLE, _NUMBER, _NUMBER, _WHOLE, _WHOLE)
    compiled = chunk.lower(like, agent, orders).compile()
    devices.release_compiler_memory()
    use: Any = compiled.memory_analysis()
    total = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    return Program(like, init, compiled, total - use.alias_size_in_bytes)
