"""A critic that predicts standardised returns (van Hasselt et al., 2016)."""

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.nets.layers import Tower
from canter.rl.moments import Moments


def unit(returns: Moments) -> jax.Array:
    """The deviation, with a floor that keeps rounding errors in constant returns small."""
    return returns.deviation + 1e-4 * jnp.abs(returns.mean)


def rescale(critic: Tower, old: Moments, new: Moments) -> Tower:
    """Changes the critic's unit without changing its estimates.

    The first unit is adopted as it is, so the critic starts out around the first mean return.
    """
    had_one = old.samples > 0
    ratio = jnp.where(had_one, unit(old) / unit(new), 1.0)
    shift = jnp.where(had_one, (old.mean - new.mean) / unit(new), 0.0)
    weight, bias = critic.layers[-1].weight * ratio, critic.layers[-1].bias * ratio + shift
    return eqx.tree_at(lambda c: (c.layers[-1].weight, c.layers[-1].bias), critic, (weight, bias))
