"""A trained policy that stands alone: observations in, actions out."""

import functools
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter.agents.protocol import Actor, Agent, CandidateActor, OptionActor
from canter.agents.registry import name_of
from canter.envs.records import find_mask, find_masks, observation_problem
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.policy import files, inputs
from canter.spaces import Array

KIND = "policy"
MAIN = "policy"  # The name of the policy that acts in training.
_WRONG_MEMORY = "This is not the policy's memory. Pass what it returned, or None."


def _act(structure: Any, leaves: list[Array], rows: Any, seed: Array | None) -> Any:
    agent, actor = structure.unflatten(leaves)
    (observation, mask, memory), count = rows, len(rows[0][0])
    noise = None if seed is None else agent.noise(jax.random.key(seed), (count,))
    if memory is None:  # Even an empty array would take microseconds to pass in and out.
        return actor.act(observation, mask, jax.numpy.zeros((count, 0)), noise)[0], None
    return actor.act(observation, mask, memory, noise)


@functools.lru_cache(maxsize=64)
def _compiled(structure: Any) -> Any:
    """As a static argument, the structure would be hashed at every call."""
    return jax.jit(functools.partial(_act, structure))


def all_actors(agent: Agent, state: Any) -> dict[str, Actor]:
    return {MAIN: agent.actor(state), **agent.other_actors(state)}


class Policy:
    """Holds its own preprocessing, and never changes.

    `origin` records the environment and the step that it came from, as text and numbers.
    """

    def __init__(
        self, agent: Agent, actor: Actor, origin: Mapping[str, Any], name: str = MAIN
    ) -> None:
        self.name = name
        self.spec, self.origin, self.memory_size = agent.spec, origin, agent.memory_size
        self.num_envs: int = agent.settings.num_envs  # In training.
        self.agent, self.actor = agent, jax.tree.map(np.array, actor)
        self._rng = np.random.default_rng()

    @functools.cached_property
    def as_function(self) -> tuple[Any, list[Array]]:
        """`f(weights, (observation, mask, memory), seed or None)`, and the weights."""
        leaves, structure = jax.tree.flatten((self.agent, self.actor))
        return _compiled(structure), jax.device_put(leaves)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "as_function"}

    def seed(self, seed: int) -> None:
        """Makes sampled actions repeatable."""
        self._rng = np.random.default_rng(seed)

    def act(
        self,
        observation: Any,
        memory: Any = None,
        *,
        action_mask: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """The action for one observation, and the memory to pass next. None starts an episode."""
        rows = self.one_row(observation, memory, action_mask)
        action, memory = self._act_for_user(rows, deterministic)
        return action[0], None if memory is None else memory[0]

    def one_row(self, observation: Any, memory: Any, action_mask: Any) -> tuple[Any, Any, Any]:
        """The arguments of `act`, checked, as a batch of one in the agent's form."""
        entries = inputs.one_row(self.spec, observation, KIND)
        mask = find_mask(observation, {}) if action_mask is None else action_mask
        return self._checked(entries, None if mask is None else [mask], memory)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's protocol: one observation, or a batch of them."""
        if state is not None and episode_start is not None:
            state = np.where(np.reshape(episode_start, (-1, 1)), 0, state)
        if not observation_problem(self.spec, observation, batched=True):
            entries = [np.asarray(entry.pick(observation)) for entry in self.spec.observations]
            masks = find_masks(observation, {}) if action_masks is None else action_masks
            return self._act_for_user(self._checked(entries, masks, state), deterministic)
        return self.act(observation, state, action_mask=action_masks, deterministic=deterministic)

    def _checked(self, entries: list[np.ndarray], masks: Any, memory: Any) -> tuple[Any, Any, Any]:
        spec, count = self.spec, len(entries[0])
        observation, mask = inputs.checked_rows(spec, entries, masks)
        if mask is not None and spec.lacks_action(mask).any():
            raise UsageError("The action mask allows nothing. Allow at least one action.")
        if mask is None and spec.masked:
            raise UsageError(
                "This policy was trained with action masks, and without one it could choose a "
                "forbidden action. Pass action_mask= (action_masks= to predict)."
            )
        if memory is None:
            memory = np.zeros((count, self.memory_size), np.float32)
        elif np.size(memory) != count * self.memory_size:
            raise UsageError(_WRONG_MEMORY)
        return observation, mask, np.asarray(memory, np.float32).reshape(count, self.memory_size)

    def _act_for_user(self, rows: tuple[Any, Any, Any], deterministic: bool) -> tuple[Any, Any]:
        action, memory = self.act_on_rows(*rows, None if deterministic else self._rng)
        return self.spec.env_action(action), np.array(memory) if self.memory_size else None

    def act_on_rows(
        self,
        observation: tuple[Array, ...],
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None,
    ) -> tuple[np.ndarray, Array]:
        """Acts on a batch in the agent's own form, without checks. With `rng`, it samples."""
        seed = None if rng is None else rng.integers(2**31, dtype=np.int32)
        act, weights = self.as_function
        action, after = act(
            weights, (observation, mask, memory if self.memory_size else None), seed
        )
        return np.asarray(action), memory if after is None else after

    @property
    def option_actor(self) -> OptionActor:
        if not isinstance(self.actor, OptionActor):
            raise UsageError(
                f"A policy of {name_of(type(self.agent.settings))} has no options. "
                "Train one with `canter train option-critic`."
            )
        return self.actor

    def option(self, memory: Any) -> Any:
        """The option that took the action which came with `memory`. None before any action.

        For the state of a batch from `predict`, it is an array.
        """
        actor = self.option_actor
        if memory is None:
            return None
        if isinstance(memory, tuple) or np.shape(memory)[-1:] != (self.memory_size,):
            raise UsageError(_WRONG_MEMORY)
        option = actor.running(np.asarray(memory))[0]
        return option if option.ndim else int(option)

    def candidates(self, observation: Any) -> np.ndarray:
        """The actions that it chooses among here, each as the environment accepts it."""
        if not isinstance(self.actor, CandidateActor):
            raise UsageError(
                f"A policy of {name_of(type(self.agent.settings))} has no candidates. "
                "Train one with `canter train aquadem`."
            )
        rows, _ = inputs.checked_rows(self.spec, inputs.one_row(self.spec, observation, KIND), None)
        return self.spec.env_action(np.asarray(self.actor.candidates(rows))[0])

    def make_env(self) -> Any:
        """The Gymnasium environment that it was trained on, with the same preprocessing."""
        return EnvSource.from_untrusted(self.origin).make_gymnasium(self.origin["step"])

    def save(self, path: str | PathLike[str]) -> None:
        files.write_part(path, KIND, self.agent, self.actor, name=self.name, origin=self.origin)

    def __repr__(self) -> str:
        algorithm, origin = name_of(type(self.agent.settings)), self.origin
        return f"<Policy: {algorithm} on {origin['env']} after {origin['step']:,} steps>"


def read_policy(path: Path, own: files.OwnCode) -> Policy:
    def pick(agent: Agent, state: Any, header: Mapping[str, Any]) -> Actor:
        return all_actors(agent, state)[header.get("name", MAIN)]

    agent, actor, header = files.read_part(path, KIND, own, pick)
    return Policy(agent, actor, header["origin"], header.get("name", MAIN))
