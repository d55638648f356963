"""A JAX environment behind Gymnasium's API, for wrappers and for other libraries."""

import copy
import functools
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from canter.envs import native
from canter.envs.jax_env import JaxEnv, reset_at


def as_gymnasium(
    env: JaxEnv, training_step: int | None = None, as_evaluated: bool = False
) -> gymnasium.Env[Any, Any]:
    """If `as_evaluated`, a seed gives the episode that it gives in a `JaxBatch`."""
    limit = getattr(env, "max_episode_steps", None)
    adapter = Adapter(env, training_step, as_evaluated)
    return gymnasium.wrappers.TimeLimit(adapter, limit) if limit and limit > 0 else adapter


def make_native(
    target: str, render_mode: str | None = None, **args: Any
) -> gymnasium.Env[Any, Any]:
    """The entry point of the `canter/` ids. Gymnasium adds the time limit."""
    adapter = Adapter(native.build(target, **args))
    adapter.render_mode = render_mode
    return adapter


def _reset(env: JaxEnv, seed: jax.Array, training_step: Any) -> Any:
    key, episode_key = jax.random.split(jax.random.key(seed))
    return episode_key, reset_at(env, key, training_step)


def _step(env: JaxEnv, episode_key: jax.Array, state: Any, action: Any) -> Any:
    key, episode_key = jax.random.split(episode_key)
    return episode_key, env.step(state, action, key)


def _reset_as_evaluated(env: JaxEnv, seed: jax.Array, training_step: Any) -> Any:
    key = jax.random.key(seed)
    return (key, np.int32(0)), reset_at(env, key, training_step)


def _step_as_evaluated(env: JaxEnv, clock: Any, state: Any, action: Any) -> Any:
    return (clock[0], clock[1] + 1), env.step(state, action, jax.random.fold_in(*clock))


_shared = functools.cache(functools.partial(jax.jit, static_argnums=0))


class Adapter(gymnasium.Env[Any, Any]):
    def __init__(
        self, env: JaxEnv, training_step: int | None = None, as_evaluated: bool = False
    ) -> None:
        self._env, self._as_evaluated = env, as_evaluated
        self.metadata = {
            "render_modes": ["rgb_array"] * hasattr(env, "render"),
            "render_fps": getattr(env, "render_fps", 10),
        }
        self._training_step = None if training_step is None else np.float32(training_step)
        self.observation_space = copy.deepcopy(env.observation_space)
        self.action_space = copy.deepcopy(env.action_space)
        self.state: Any = None
        self._key: Any = None
        pair = (_reset_as_evaluated, _step_as_evaluated) if as_evaluated else (_reset, _step)
        is_ours = type(env).__module__.startswith(native.__name__)  # Immutable, so compiled once.
        self._reset, self._step = (
            functools.partial(_shared(f), env) if is_ours else jax.jit(functools.partial(f, env))
            for f in pair
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = self.np_random.integers(2**31, dtype=np.int32)
        drawn = np.int32(seed) if self._as_evaluated and seed is not None else drawn
        self._key, result = self._reset(drawn, self._training_step)
        self.state, observation, info = result
        return _to_numpy(self.observation_space, observation), jax.tree.map(np.array, info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._key, result = self._step(self._key, self.state, np.asarray(action))
        self.state, observation, *scalars, info = result
        reward, terminated, truncated = (np.asarray(scalar).item() for scalar in scalars)
        observation = _to_numpy(self.observation_space, observation)
        info = jax.tree.map(np.array, info)
        return observation, float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        draw = getattr(self._env, "render", None)
        return draw and np.asarray(draw(jax.device_get(self.state)))


def _to_numpy(space: Any, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _to_numpy(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_to_numpy, space.spaces, value, strict=True))
    array = np.array(value, space.dtype)
    return array[()] if isinstance(space, spaces.Discrete) else array
