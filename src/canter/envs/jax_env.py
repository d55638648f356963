"""The JAX environment protocol, and batches of such environments inside the compiled loop."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from canter.envs.describe import describe
from canter.envs.info import read_fields
from canter.envs.protocol import SUCCESS_KEYS, UNREPORTED, EpisodeSeeds
from canter.envs.records import find_mask, missing_mask
from canter.errors import UsageError
from canter.imports import parameters_of
from canter.rows import TimeStep
from canter.spaces import Array, EnvSpec

# A rollout's resets are drawn ahead of it, which is faster, if they fit in this much memory.
PREPARED_BYTES = 2**25


class JaxEnv(Protocol):
    """One environment as two pure functions. Canter batches them and resets after an ending.

    An attribute `max_episode_steps`, if there is one, truncates episodes. An action mask goes in
    `info["action_mask"]` or in the key `action_mask` of a Dict observation. If `reset` has the
    parameter `training_step`, it is told the run's steps so far, so that the task can change.
    For videos, `render(state)` may return bytes [height, width, 3]. It runs outside of JAX.
    """

    @property
    def observation_space(self) -> gymnasium.Space[Any]: ...

    @property
    def action_space(self) -> gymnasium.Space[Any]: ...

    def reset(self, key: jax.Array) -> tuple[Any, Any, dict[str, Any]]:
        """Returns state, observation, info."""

    def step(self, state: Any, action: jax.Array, key: jax.Array) -> tuple[Any, ...]:
        """Returns state, observation, reward, terminated, truncated, info."""


def _expect(result: Any, method: str, names: str) -> Any:
    if not isinstance(result, tuple) or len(result) != len(names.split()):
        raise UsageError(
            f"A JAX environment's {method} must return ({names}). If this is a Gymnasium "
            "environment, derive it from gymnasium.Env."
        )
    return result


def reset_at(env: JaxEnv, key: Array, training_step: Any) -> Any:
    wanted = "training_step" in parameters_of(env.reset)
    return env.reset(key, **{"training_step": training_step} if wanted else {})


def describe_jax(env: JaxEnv, keys: Sequence[str] | None) -> EnvSpec:
    """The environment's spec, after tracing it once to see that it keeps to the protocol."""
    spec = describe(env.observation_space, env.action_space, keys)
    key = jax.random.key(0)
    if "seed" in parameters_of(env.reset):  # Gymnasium's API without its class.
        _expect(None, "reset(key)", "state, observation, info")
    reset = jax.eval_shape(functools.partial(reset_at, env), key, np.float32(0))
    reset = _expect(reset, "reset(key)", "state, observation, info")
    spec = replace(spec, masked=bool(spec.mask_parts) and find_mask(*reset[1:]) is not None)
    jax.eval_shape(JaxStepper(env, spec, 1).init, key)
    return spec


def info_shapes(env: JaxEnv, spec: EnvSpec) -> dict[str, Any]:
    """A step's `info`, with zeros for its values."""

    def step(key: Array) -> Any:
        action = spec.env_action(jnp.zeros(spec.action_size, spec.action_dtype))
        return env.step(reset_at(env, key, jnp.float32(0))[0], action, key)[-1]

    shapes = jax.eval_shape(step, jax.random.key(0))
    return dict(jax.tree.map(lambda x: np.zeros(x.shape), shapes))


@dataclass(frozen=True)
class JaxStepper:
    """The state of each environment is a pair: its own, and the steps of its episode."""

    env: JaxEnv = field(compare=False)
    spec: EnvSpec
    count: int
    # A user's environment may be changed between runs, so only those with ids share programs.
    identity: object = field(default_factory=object)

    on_host = False

    def _row(self, observation: Any, info: Mapping[str, Any], *rest: Any) -> TimeStep:
        entries = []
        for entry in self.spec.observations:
            value = jnp.asarray(entry.pick(observation)).astype(entry.space.stored_dtype)
            if value.shape != entry.space.shape:
                raise UsageError(
                    f"{entry.name} has the shape {value.shape}, but its space is {entry.space}. "
                    "Make the two agree."
                )
            entries.append(value)
        mask = find_mask(observation, info) if self.spec.mask_parts else None
        if (mask is not None) != self.spec.masked:
            raise missing_mask()
        if mask is not None:
            parts = [jnp.ravel(part) for part in jax.tree.leaves(mask)]
            self.spec.flat_mask(np.zeros(sum(part.size for part in parts)))  # Checks the size.
            mask = jnp.concatenate(parts).astype(bool)
        dtypes = ("float32", "bool", "bool", "bool")
        scalars = (jnp.reshape(x, ()).astype(d) for x, d in zip(rest, dtypes, strict=True))
        row = TimeStep(tuple(entries), mask, *scalars)
        logged = [jnp.float32(x) for x in read_fields(self.spec.logged, info)]
        return row._replace(info=jnp.stack(logged)) if logged else row

    def reset_one(self, key: Array, training_step: Array) -> tuple[Any, TimeStep]:
        state, observation, info = reset_at(self.env, key, training_step)
        return (state, jnp.int32(0)), self._row(observation, info, 0, True, False, False)

    def step_one(self, state: Any, action: Array, key: Array) -> tuple[Any, TimeStep, Array]:
        inner, elapsed = state
        inner, observation, reward, terminated, truncated, info = _expect(
            self.env.step(inner, self.spec.env_action(action), key),
            "step(state, action, key)",
            "state, observation, reward, terminated, truncated, info",
        )
        last = jnp.logical_or(terminated, truncated)
        if (limit := getattr(self.env, "max_episode_steps", None)) and limit > 0:
            last |= elapsed + 1 >= limit
        row = self._row(observation, info, reward, False, last, terminated)
        success = next((info[name] != 0 for name in SUCCESS_KEYS if name in info), UNREPORTED)
        return (inner, elapsed + 1), row, jnp.asarray(success, jnp.int8)

    def init(self, key: Array) -> Any:
        # The first tick resets, so only shapes and types matter. One step settles the types.
        def one(key: Array) -> Any:
            action = jnp.zeros(self.spec.action_size, self.spec.action_dtype)
            return self.step_one(self.reset_one(key, jnp.float32(0))[0], action, key)[0]

        def blank(shape: Any) -> Array:
            is_key = jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key)
            value = key if is_key else jnp.zeros((), shape.dtype)
            return jnp.broadcast_to(value, (self.count, *shape.shape))

        return jax.tree.map(blank, jax.eval_shape(one, key))

    def prepare(
        self, state: Any, handle: Array, key: Array, ticks: int, training_step: Array
    ) -> tuple[Any, Any]:
        reset = functools.partial(self.reset_one, training_step=training_step)
        keys = jax.random.split(key, (ticks, self.count))  # A tick resets or steps, never both.
        shapes = jax.tree.leaves(jax.eval_shape(reset, key))
        size = keys.size * sum(shape.size * shape.dtype.itemsize for shape in shapes)
        fresh = jax.vmap(jax.vmap(reset))(keys) if size <= PREPARED_BYTES else None
        return state, (keys, fresh, jnp.full(ticks, training_step))

    def step(self, state: Any, last: Array, action: Array, inputs: Any) -> tuple[Any, TimeStep]:
        keys, fresh, training_step = inputs

        def one(state: Any, last: Array, action: Array, key: Array, fresh: Any) -> Any:
            fresh = fresh or self.reset_one(key, training_step)
            pick = functools.partial(jnp.where, last)
            # Every environment takes a step, but none from an ended state, where it might hang.
            moved = self.step_one(jax.tree.map(pick, fresh[0], state), action, key)[:2]
            return jax.tree.map(pick, fresh, moved)

        return jax.vmap(one)(state, last, action, keys, fresh)


@functools.partial(jax.jit, static_argnums=0)
def _begin(stepper: JaxStepper, seeds: Array, training_step: Array) -> tuple[Any, TimeStep]:
    keys = jax.vmap(jax.random.key)(seeds)
    state, rows = jax.vmap(stepper.reset_one, (0, None))(keys, training_step)
    like = jax.eval_shape(stepper.init, keys[0])
    settled = jax.tree.map(
        lambda x, to: x if x.dtype == to.dtype else x.astype(to.dtype), state, like
    )
    return (settled, keys), rows


@functools.partial(jax.jit, static_argnums=0)
def _advance(stepper: JaxStepper, playing: Any, action: Array) -> tuple[Any, TimeStep, Array]:
    def one(state: Any, action: Array, key: Array) -> Any:
        moved, row, success = stepper.step_one(state, action, jax.random.fold_in(key, state[1]))
        return jax.tree.map(functools.partial(jnp.where, row.last), state, moved), row, success

    state, rows, success = jax.vmap(one)(playing[0], action, playing[1])
    return (state, playing[1]), rows, success


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _play(stepper: JaxStepper, act: Any, ticks: int, weights: Any, start: Any, seeds: Any) -> Any:
    def tick(carry: Any, seed: Any) -> Any:
        playing, rows, memory = carry
        action, memory = act(weights, (rows.observation, rows.mask, memory), seed)
        playing, rows, success = _advance(stepper, playing, action)
        return (playing, rows, memory), (rows, success, memory)

    (playing, _, _), block = jax.lax.scan(tick, start, seeds, ticks)
    return playing, block


class JaxBatch:
    """All of the environments' state lives in the compiled loop, so there is little to do here."""

    handle = 0

    def __init__(self, stepper: JaxStepper, seeds: EpisodeSeeds) -> None:
        self._stepper = stepper
        self._seeds = seeds
        self._playing: Any = None

    def serve[Result](self, program: Callable[[], Result]) -> tuple[Result, BaseException | None]:
        return program(), None

    def snapshot(self) -> dict[str, np.ndarray]:
        return {}

    def restore(self, snapshot: Mapping[str, np.ndarray], rows: TimeStep) -> np.ndarray:
        return np.zeros(self._stepper.count, bool)

    def begin(self, first_episode: int, training_step: int) -> TimeStep:
        seeds = [self._seeds(first_episode + index) for index in range(self._stepper.count)]
        self._playing, rows = _begin(
            self._stepper, np.array(seeds, np.int32), np.float32(training_step)
        )
        return jax.tree.map(np.asarray, rows)

    def advance(self, action: np.ndarray) -> tuple[TimeStep, np.ndarray]:
        self._playing, rows, success = _advance(self._stepper, self._playing, action)
        return jax.tree.map(np.asarray, (rows, success))

    def play(
        self, act: Any, weights: Any, rows: TimeStep, memory: Any, seeds: Any, ticks: int
    ) -> Any:
        """Acts and advances so many times in one call. Stacks the rows, successes and memories."""
        start = self._playing, rows, memory
        self._playing, block = _play(self._stepper, act, ticks, weights, start, seeds)
        return jax.tree.map(np.asarray, block)

    def close(self) -> None:
        pass
