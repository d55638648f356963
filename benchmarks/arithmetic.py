"""Counts the arithmetic in an agent's matrix products and convolutions, from JAX's trace."""

import functools
import math
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from canter import devices
from canter.envs.environment import open_environment
from canter.training.config import Config
from canter.training.loop import Orders, initial_state, run_chunk
from canter.training.suitability import build_agent


def _flops(jaxpr: Any) -> float:
    """A `while` loop counts once, and a branch by its cheapest side."""
    total = 0.0
    for step in jaxpr.eqns:
        name, shapes = step.primitive.name, [x.aval.shape for x in step.invars]
        if name == "dot_general":
            summed = math.prod(shapes[0][k] for k in step.params["dimension_numbers"][0][0])
            total += 2 * step.outvars[0].aval.size * summed
        elif name == "conv_general_dilated":
            outputs = shapes[1][step.params["dimension_numbers"].rhs_spec[0]]
            summed = math.prod(shapes[1]) / outputs / math.prod(step.params["lhs_dilation"])
            total += 2 * step.outvars[0].aval.size * summed
        elif inner := [_flops(part) for part in jaxprs_in_params(step.params)]:
            total += min(inner) if name == "cond" else sum(inner) * step.params.get("length", 1)
    return total


def flops_per_step(settings: dict[str, Any]) -> float:
    """For a run of `canter.train(**settings)`, apart from its environment."""
    if every := settings.get("update_every"):  # So that a burst is one gradient step.
        settings = settings | {"num_envs": 1, "rollout_length": every}
    config = Config.merge({}, settings)
    environment = open_environment(config.source, None)
    config, demos = config.resolve(environment).with_demos(environment)
    with mock.patch.object(devices, "on_cpu", return_value=False):  # No work is cut in pieces.
        agent, stepper = build_agent(config, environment)
        agent, whole, number = jax.tree.map(np.float32, agent), np.int32(1), np.float32(1)
        state = jax.eval_shape(functools.partial(initial_state, stepper), agent, whole, demos)
        orders = Orders(whole, whole, number, number, whole, whole, whole, demos)
        trace = jax.make_jaxpr(functools.partial(run_chunk, stepper, devices.Lanes()))
        flops = _flops(trace(state, agent, orders).jaxpr)
    return flops / (1 if config.algorithm.offline else agent.env_count * agent.rollout_length)
