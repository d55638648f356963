"""A `scan` that finds its matrices' gradients after the time loop, in one product each.

Automatic differentiation would add a thin product to each whole matrix at every step.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from canter.nets.stacks import Input, is_matrix, product
from canter.rl.latents import OneHot

type Step = Callable[[Any, Any, Any], tuple[Any, Any]]


@jax.custom_vjp
def _tapped(weight: jax.Array, transposed: jax.Array, x: Input, tap: jax.Array) -> jax.Array:
    """The product. Its gradient comes out as that of `tap`, which is otherwise unused."""
    return product(weight, x)


def _tapped_forward(*args: Any) -> tuple[jax.Array, Any]:
    return _tapped(*args), (args[1], jax.tree.map(lambda _: None, args[2]))


def _tapped_backward(saved: Any, grad: jax.Array) -> tuple[Any, ...]:
    transposed, form = saved
    by_input = product(transposed, grad)
    return None, None, form._replace(value=by_input) if isinstance(form, OneHot) else by_input, grad


_tapped.defvjp(_tapped_forward, _tapped_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def scan(step: Step, parts: Any, memory: jax.Array, inputs: Any) -> tuple[jax.Array, Any]:
    """Scans `step(parts, memory, row)`, which calls each `Matrix` in `parts` once."""
    return lax.scan(functools.partial(step, parts), memory, inputs)


def _forward(step: Step, parts: Any, memory: jax.Array, inputs: Any) -> tuple[Any, Any]:
    nodes, structure = jax.tree.flatten(parts, is_matrix)
    weights = {k: node.weight for k, node in enumerate(nodes) if is_matrix(node)}
    others = {k: node for k, node in enumerate(nodes) if k not in weights}
    transposed = lax.optimization_barrier({k: weight.mT for k, weight in weights.items()})
    rows = (len(jax.tree.leaves(inputs)[0]), len(memory))
    taps = {k: jnp.zeros((*rows, w.size // w.shape[-2]), w.dtype) for k, w in weights.items()}

    def run(others: Any, taps: Any, memory: jax.Array, inputs: Any) -> Any:
        def body(memory: jax.Array, row: Any) -> Any:
            seen = {}

            def matrix(k: int, x: Input) -> jax.Array:
                seen[k] = x.code if isinstance(x, OneHot) else x
                return _tapped(weights[k], transposed[k], x, row[0][k])

            stand_ins = (others.get(k, functools.partial(matrix, k)) for k in range(len(nodes)))
            memory, outputs = step(jax.tree.unflatten(structure, stand_ins), memory, row[1])
            return memory, (outputs, seen)

        memory, (outputs, seen) = lax.scan(body, memory, (taps, inputs))
        return (memory, outputs), seen

    result, back, seen = jax.vjp(run, others, taps, memory, inputs, has_aux=True)
    return result, (parts, back, seen)


def _backward(step: Step, saved: Any, grads: Any) -> tuple[Any, ...]:
    parts, back, seen = saved
    by_node, by_tap, by_memory, by_inputs = back(grads)
    nodes, structure = jax.tree.flatten(parts, is_matrix)
    for k, grad in by_tap.items():
        x = OneHot.of(seen[k], len(nodes[k].weight)) if seen[k].dtype == jnp.int32 else seen[k]
        by_node[k] = jax.vjp(type(nodes[k]).__call__, nodes[k], x)[1](grad)[0]
    return (
        jax.tree.unflatten(structure, [by_node[k] for k in sorted(by_node)]),
        by_memory,
        by_inputs,
    )


scan.defvjp(_forward, _backward)
