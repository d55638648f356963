"""The pure half of an agent. It never steps an environment, logs or touches a file."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from canter.agents.algorithm import Algorithm
from canter.devices import Lanes
from canter.errors import UsageError
from canter.rl.distributions import draw_noise
from canter.rows import Rollout, TimeStep
from canter.spaces import EnvSpec


class Actor(eqx.Module):
    """All that acting needs, and nothing else. Its arrays are the policy file."""

    @abc.abstractmethod
    def act(
        self,
        observation: tuple[jax.Array, ...],
        mask: jax.Array | None,
        memory: jax.Array,
        noise: Any,
    ) -> tuple[jax.Array, jax.Array]:
        """Actions [N, action_size] and the next memory [N, memory_size].

        Zero memory starts an episode. With `noise` None, the action is deterministic.
        """


class OptionActor(Actor):
    """An actor that follows one of several options at a time, and keeps it in its memory."""

    @property
    @abc.abstractmethod
    def count(self) -> int: ...

    @abc.abstractmethod
    def running(self, memory: Any) -> tuple[Any, Any]:
        """From the memory after an action: the option that took it, and its steps so far."""

    @abc.abstractmethod
    def survey(self, observation: Any, memory: Any) -> tuple[Any, Any]:
        """Each option's best action [N, options, action_size], and its chance of stopping."""


class CandidateActor(Actor):
    """An actor that chooses among a few actions, which it proposes for each observation."""

    @abc.abstractmethod
    def candidates(self, observation: Any) -> Any:
        """[N, candidates, action_size]"""


class Simulator(eqx.Module):
    """All that a world model needs. A state is a memory and latents; a key of None is no noise."""

    @abc.abstractmethod
    def accepts(self, memory: Any, latents: Any) -> bool:
        """Whether these NumPy arrays could be the state of one episode."""

    @abc.abstractmethod
    def observe(self, state: Any, action: Any, observation: Any, mask: Any, key: Any) -> Any:
        """The state at the observation that `action` led to. At a start, both of those are None."""

    @abc.abstractmethod
    def imagine(self, state: Any, action: jax.Array, key: jax.Array | None) -> tuple[Any, Any]:
        """The next state, and its observation, reward, chance of going on and mask."""


class Context(NamedTuple):
    """What the loop lends an agent for one update."""

    key: jax.Array
    progress: jax.Array  # The share of the budget that was spent before this rollout.
    # Runs independent functions of no arguments, on separate cores if there are any to spare.
    side_by_side: Callable[..., tuple[Any, ...]]
    # The same for equal shares of one job, as many as the agent's lanes. See `Lanes.add_up`.
    add_up: Callable[..., tuple[Any, Any]] = Lanes().add_up
    demos: Any = None  # The run's demonstrations, as `Demos`.
    divide: Callable[..., Any] = Lanes().divide  # Deals a batch out to the devices of `split_envs`.


class Tally(NamedTuple):
    """A metric that not every update has. Logs divide the sum of totals by the sum of weights."""

    total: jax.Array
    weight: jax.Array


class Agent(eqx.Module):
    """Collects `rollout_length` ticks with `act`, then calls for one `learn`."""

    settings: Any  # The resolved `Algorithm`, whose floats are traced.
    spec: EnvSpec = eqx.field(static=True)

    def __check_init__(self) -> None:
        _trace_floats(self.settings.__class__)

    @property
    def rollout_length(self) -> int:
        return int(self.settings.rollout_length)

    @property
    def memory_size(self) -> int:
        return 0

    @property
    def env_count(self) -> int:
        """Environments beyond `num_envs` are the agent's own: no log or budget counts them."""
        return int(self.settings.num_envs)

    @property
    def lanes(self) -> int:
        """How many cores `Context.side_by_side` can keep busy."""
        return 1

    @property
    def replays(self) -> bool:
        """Whether it learns from each step many times, which takes longer than a cheap step."""
        return False

    @property
    def spreads(self) -> bool:
        """Whether its lanes may have a device each. Otherwise one device plays them in turn."""
        return True

    @property
    def divides(self) -> bool:
        """Whether `learn` passes its batches through `Context.divide`."""
        return False

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any:
        """The state: any pytree of arrays."""

    @abc.abstractmethod
    def actor(self, state: Any) -> Actor: ...

    def learn(self, state: Any, rollout: Rollout, context: Context) -> tuple[Any, dict[str, Any]]:
        """The next state, and scalar metrics. One that is not finite ends the run."""
        raise UsageError(f"{type(self).__name__} has no method `learn`. Write one.")

    def study(self, state: Any, context: Context) -> tuple[Any, dict[str, Any]]:
        """One gradient step. It takes the place of acting and `learn` if settings are `offline`."""
        raise UsageError(f"{type(self).__name__} is offline, and has no method `study`. Write one.")

    def meet(self, state: Any, demos: Any) -> Any:
        """Adapts a new state to the run's demonstrations. Its actor has to keep its shapes."""
        return state

    @property
    def pretrain_steps(self) -> int | None:
        """The calls of `pretrain`, and then one of `conclude`, that come before the first step."""
        return None

    def pretrain(self, state: Any, context: Context) -> tuple[Any, dict[str, Any]]:
        return state, {}

    def conclude(self, state: Any, demos: Any) -> Any:
        """After a resume it may be called again, and then has to change nothing."""
        return state

    def other_actors(self, state: Any) -> dict[str, Actor]:
        """One for each of the settings' `other_policies`."""
        return {}

    def simulator(self, state: Any) -> Simulator | None:
        """A world model, to be saved beside the policy."""
        return None

    def inspect(self, state: Any, observation: Any, mask: Any, memory: Any) -> dict[str, Any]:
        """What it thinks of a batch, by name. Of the state, it may read modules and `Moments`."""
        return {}

    def counters(self, state: Any) -> dict[str, jax.Array]:
        """Whole numbers in the state, which logs show. While all are zero, it is warming up."""
        return {}

    def memory_advice(self, excess: int) -> str:
        """What to change so that the run needs `excess` fewer bytes."""
        return "Lower num_envs, rollout_length, minibatch_size or hidden_sizes."

    def noise(self, key: jax.Array, batch_shape: tuple[int, ...]) -> Any:
        """The randomness of acting, as arrays with these leading axes."""
        return draw_noise(self.spec, key, batch_shape)

    def act(
        self, state: Any, rows: TimeStep, memory: jax.Array, noise: Any, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        """Acts for training: actions, the next memory, and extras to attach to the rows."""
        return *self.actor(state).act(rows.observation, rows.mask, memory, noise), None

    def describe(self, state: Any) -> str:
        """The network in a line, for the start of a run. Only the state's shapes are given."""
        return type(self).__name__

    def blank_memory(self, count: int) -> jax.Array:
        return jnp.zeros((count, self.memory_size), jnp.float32)


@functools.cache
def _trace_floats(cls: type[Algorithm]) -> None:
    """Makes a settings class a pytree whose leaves are its floats."""
    traced = [name for name, field in cls.fields().items() if field.traced]
    fixed = [name for name in cls.fields() if name not in traced]

    def flatten(settings: Algorithm) -> tuple[list[Any], tuple[Any, ...]]:
        values = settings.values()
        return [values[name] for name in traced], tuple(values[name] for name in fixed)

    def unflatten(constants: tuple[Any, ...], leaves: Any) -> Algorithm:
        settings = object.__new__(cls)  # Tracers cannot go through the constructor's checks.
        vars(settings).update(zip(traced + fixed, (*leaves, *constants), strict=True))
        return settings

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
