"""Compiles the loop, once for each structure of agent, environment and demonstrations."""

import functools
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


class Program(NamedTuple):
    like: RunState  # The state's shapes.
    init: Any  # (agent, seed, demos) -> state
    chunk: Any  # (state, agent, orders) -> state, trace. It consumes the state.
    pretrain: Any  # The same, or None if the agent has no such phase.
    conclude: Any  # (state, agent, demos) -> state, which follows it.
    bytes: int  # The memory that a chunk needs on each lane.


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
    like = _prepare(_shapes(stepper, agent, demos))[-1]
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(like))


def compile_program(stepper: Stepper, agent: Agent, demos: Any, lanes: Lanes) -> Program:
    return _compile(_shapes(stepper, agent, demos), lanes)


@functools.lru_cache(maxsize=16)
def _prepare(shapes: _Shapes) -> tuple[Any, Any, Any, RunState]:
    """Stand-ins for the agent and the demonstrations, what makes a state, and its shapes."""
    agent = shapes.agent.unflatten([_NUMBER] * shapes.agent.num_leaves)
    demos = shapes.demos.unflatten(shapes.demo_arrays)
    init = jax.jit(functools.partial(initial_state, shapes.stepper))
    return agent, demos, init, jax.tree.map(_bare, init.eval_shape(agent, _WHOLE, demos))


def _conclude(state: RunState, agent: Agent, demos: Any) -> RunState:
    return state._replace(agent=agent.conclude(state.agent, demos))


@functools.lru_cache(maxsize=16)
def _compile(shapes: _Shapes, lanes: Lanes) -> Program:
    agent, demos, init, like = _prepare(shapes)
    actor = jax.eval_shape(type(agent).actor, agent, like.agent)
    small = sum(leaf.size for leaf in jax.tree.leaves(actor)) <= SMALL_NETWORK
    options = devices.compiler_options(split=not small and agent.lanes < devices.core_count())
    orders = Orders(_WHOLE, _WHOLE, _NUMBER, _NUMBER, _WHOLE, _WHOLE, _WHOLE, demos)

    def compiled(function: Callable[..., Any], third: Any) -> Any:
        places: dict[str, Any] = {"in_shardings": lanes.sharding, "out_shardings": lanes.sharding}
        jitted = jax.jit(
            lanes.spread(function), donate_argnums=0, compiler_options=options, **places
        )
        return jitted.lower(like, agent, third).compile()

    chunk = compiled(functools.partial(run_chunk, shapes.stepper, lanes), orders)
    pretrain = conclude = None
    if agent.pretrain_steps is not None:
        pretrain = compiled(functools.partial(pretrain_chunk, lanes), orders)
        conclude = compiled(_conclude, demos)
    devices.release_compiler_memory()
    use = chunk.memory_analysis()
    total = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    return Program(like, init, chunk, pretrain, conclude, total - use.alias_size_in_bytes)
