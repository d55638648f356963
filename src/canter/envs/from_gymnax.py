"""gymnax's environments, MinAtar among them, behind Canter's JAX protocol."""

import dataclasses
from typing import Any

import gymnasium

from canter.errors import UsageError, suggest
from canter.imports import import_extra

PREFIX = "gymnax/"


class Gymnax:
    """Arguments that name one of the environment's parameters set it. Others go to its class."""

    def __init__(self, env_id: str, **args: Any) -> None:
        gymnax = import_extra("gymnax", "gymnax", env_id)
        if (name := env_id.removeprefix(PREFIX)) not in gymnax.registered_envs:
            known = [PREFIX + other for other in gymnax.registered_envs]
            raise UsageError(f"There is no environment {env_id!r}. {suggest(env_id, known)}")
        self._env, params = gymnax.make(name)
        fields = [field.name for field in dataclasses.fields(params)]
        if others := {key: value for key, value in args.items() if key not in fields}:
            try:
                self._env, params = gymnax.make(name, **others)
            except TypeError as error:
                raise UsageError(
                    f"The arguments do not fit {env_id}: {error}. "
                    f"Its parameters are {', '.join(fields)}."
                ) from None
        changes = {key: args[key] for key in fields if key in args}
        if text := next((key for key, value in changes.items() if isinstance(value, str)), None):
            raise UsageError(
                f"The parameter {text} of {env_id} cannot be {args[text]!r}. "
                f"Write a plain value, like its default of {getattr(params, text)}."
            )
        self._params = params.replace(**changes)
        self.max_episode_steps = int(self._params.max_steps_in_episode)

        convert = gymnax.environments.spaces.gymnax_space_to_gym_space
        self.action_space = convert(self._env.action_space(self._params))
        self.observation_space = convert(self._env.observation_space(self._params))
        if name.endswith("-MinAtar"):  # Zeros and ones, which gymnax holds in four bytes each.
            self.observation_space = gymnasium.spaces.Box(0, 1, self.observation_space.shape, bool)

    def reset(self, key: Any) -> tuple[Any, Any, dict[str, Any]]:
        observation, state = self._env.reset_env(key, self._params)
        return state, observation, {}

    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, ...]:
        observation, state, reward, terminated, info = self._env.step_env(
            key, state, action, self._params
        )
        truncated = self._env.is_truncated(state, self._params)
        return state, observation, reward, terminated, truncated, info
