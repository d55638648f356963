"""Compiles the loop, once for each structure of agent, environment and demonstrations."""

import functools
import gc
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from canter import devices
from canter.agents.protocol import Agent
from canter.devices import Lanes
from canter.envs.protocol import Stepper
from canter.training.loop import Orders, RunState, initial_state, pretrain_chunk, run_chunk

SMALL_NETWORK = 50_000  # Weights.
_NUMBER, _WHOLE = (jax.ShapeDtypeStruct((), kind) for kind in (jnp.float32, jnp.int32))


_compiling = threading.Lock()  # Runs that start together wait for one compilation.


class Program(NamedTuple):
    like: RunState  # The state's shapes.
    init: Any  # (agent, seed, demos) -> state
    chunk: Any  # (state, agent, orders) -> state, trace. It consumes the state.
    pretrain: Any  # The same, or None if the agent has no such phase.
    conclude: Any  # (state, agent, demos) -> state, which follows it.
    bytes: int  # The memory that a chunk needs on each lane.


class Stack(NamedTuple):
    """A chunk for `size` seeds at once. All but the demonstrations get a first axis for them."""

    size: int
    devices: int

    @property
    def sharding(self) -> jax.NamedSharding:
        return jax.NamedSharding(devices.mesh_of(0, self.devices), jax.P(devices.AXIS))


class _Shapes(NamedTuple):
    """All that a program depends on, in a form that can be hashed."""

    stepper: Stepper
    agent: Any
    demos: Any
    demo_arrays: tuple[jax.ShapeDtypeStruct, ...]


def _bare(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _shapes(stepper: Stepper, agent: Agent, demos: Any) -> _Shapes:
    arrays, structure = jax.tree.flatten(demos)
    return _Shapes(stepper, jax.tree.structure(agent), structure, tuple(map(_bare, arrays)))


def state_bytes(stepper: Stepper, agent: Agent, demos: Any) -> int:
    with _compiling:
        like = _prepare(_shapes(stepper, agent, demos))[-1]
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(like))


def compile_program(
    stepper: Stepper, agent: Agent, demos: Any, lanes: Lanes, stack: Stack | None = None
) -> Program:
    with _compiling:
        return _compile(
            _shapes(stepper, agent, demos), lanes, stack, agent.lanes < devices.core_count()
        )


@functools.lru_cache(maxsize=16)
def _prepare(shapes: _Shapes) -> tuple[Any, Any, Any, RunState]:
    """Stand-ins for the agent and the demonstrations, what makes a state, and its shapes."""
    agent = shapes.agent.unflatten([_NUMBER] * shapes.agent.num_leaves)
    demos = shapes.demos.unflatten(shapes.demo_arrays)
    init = jax.jit(functools.partial(initial_state, shapes.stepper))
    return agent, demos, init, jax.tree.map(_bare, init.eval_shape(agent, _WHOLE, demos))


def _conclude(state: RunState, agent: Agent, demos: Any) -> RunState:
    return state._replace(agent=agent.conclude(state.agent, demos))


def _compile_stack(chunk: Callable[..., Any], stack: Stack, like: Any, options: Any) -> Any:
    """Each device loops over its own seeds, and never waits for another."""

    def several(state: RunState, agent: Agent, orders: Orders, demos: Any) -> Any:
        return jax.vmap(lambda *own: chunk(*own[:2], own[2]._replace(demos=demos)))(
            state, agent, orders
        )

    (state, agent, orders), (mesh, own) = like, (stack.sharding.mesh, stack.sharding.spec)
    stacked = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((stack.size, *x.shape), x.dtype, sharding=stack.sharding),
        (state, agent, orders._replace(demos=None)),
    )
    specs = (own, own, own, jax.P())
    spread = jax.shard_map(several, mesh=mesh, in_specs=specs, out_specs=own, check_vma=False)
    return (
        jax.jit(spread, donate_argnums=0, compiler_options=options)
        .lower(*stacked, orders.demos)
        .compile()
    )


@functools.lru_cache(maxsize=64)
def _compile(shapes: _Shapes, lanes: Lanes, stack: Stack | None, idle_cores: bool) -> Program:
    if devices.crowded():  # Programs that are in use stay.
        _compile.cache_clear()
        jax.clear_caches()
        gc.collect()
    agent, demos, init, like = _prepare(shapes)
    actor = jax.eval_shape(type(agent).actor, agent, like.agent)
    small = sum(leaf.size for leaf in jax.tree.leaves(actor)) <= SMALL_NETWORK
    options = devices.compiler_options(split=idle_cores and not small)
    orders = Orders(_WHOLE, _WHOLE, _NUMBER, _NUMBER, _WHOLE, _WHOLE, _WHOLE, demos)

    def compiled(function: Callable[..., Any], third: Any) -> Any:
        places: dict[str, Any] = {"in_shardings": lanes.sharding, "out_shardings": lanes.sharding}
        jitted = jax.jit(
            lanes.spread(function), donate_argnums=0, compiler_options=options, **places
        )
        return jitted.lower(like, agent, third).compile()

    one = functools.partial(run_chunk, shapes.stepper, lanes)
    chunk = (
        _compile_stack(one, stack, (like, agent, orders), options)
        if stack
        else compiled(one, orders)
    )
    pretrain = conclude = None
    if agent.pretrain_steps is not None:
        pretrain = compiled(functools.partial(pretrain_chunk, lanes), orders)
        conclude = compiled(_conclude, demos)
    devices.release_compiler_memory()
    use = chunk.memory_analysis()
    total = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    return Program(like, init, chunk, pretrain, conclude, total - use.alias_size_in_bytes)
