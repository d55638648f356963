"""Walks a traced JAX function, and adds what it does to an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from canter.errors import UsageError
from canter.exporting.graph import Graph, working_dtype
from canter.exporting.rules import RULES

_CALLS = ("jit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2")


def translate(graph: Graph, traced: Any, inputs: Sequence[Any]) -> list[Any]:
    """The outputs' values. What depends on no input of the graph is worked out here."""
    jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> Any:
        is_literal = isinstance(variable, Literal)
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else values[variable]

    for equation in jaxpr.eqns:
        results = _equation(graph, equation, list(map(read, equation.invars)))
        results = results if isinstance(results, list | tuple) else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _equation(graph: Graph, equation: Any, inputs: list[Any]) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return translate(graph, params.get("jaxpr") or params["call_jaxpr"], inputs)
    sizes = [size for variable in equation.outvars for size in variable.aval.shape]
    if all(isinstance(size, int) for size in sizes) and not any(isinstance(x, str) for x in inputs):
        return equation.primitive.bind(*inputs, **params)
    try:
        if name not in RULES:
            raise NotImplementedError
        return RULES[name](graph, equation, *map(as_operand, inputs))
    except NotImplementedError:
        raise UsageError(
            f"The policy uses JAX's operation {name!r} in a way that Canter cannot put in ONNX. "
            "Write that part of your encoder or agent with plain array operations, without "
            "loops or branches, or deploy the policy file with canter.load_policy."
        ) from None


def as_operand(value: Any) -> Any:
    return value if isinstance(value, str) else np.asarray(value, working_dtype(value.dtype))
