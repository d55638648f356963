"""A trained policy that stands alone: observations in, actions out."""

import functools
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from canter import devices, storage
from canter.agents.algorithm import Algorithm
from canter.agents.protocol import Actor, Agent
from canter.agents.registry import find_algorithm, name_of
from canter.envs.records import find_mask, find_masks, observation_problem
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.settings import reject_unknown
from canter.spaces import Array, EnvSpec

KIND, FORMAT_VERSION = "policy", 1
MAIN = "policy"  # The name of the policy that acts in training.


@functools.partial(jax.jit, static_argnums=0)
def _act(structure: Any, leaves: list[Array], inputs: Any, seed: Array | None) -> Any:
    agent, actor = structure.unflatten(leaves)
    noise = None if seed is None else agent.noise(jax.random.key(seed), inputs[2].shape[:1])
    return actor.act(*inputs, noise)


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
        self._agent, self._actor = agent, jax.tree.map(np.array, actor)
        self._rng = np.random.default_rng()

    @functools.cached_property
    def _flat(self) -> tuple[Any, list[Array]]:
        leaves, structure = jax.tree.flatten((self._agent, self._actor))
        return structure, jax.device_put(leaves)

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
        if problem := observation_problem(self.spec, observation):
            raise UsageError(
                f"This policy cannot read the observation: {problem}. "
                "Pass one observation, as the environment that it was trained on gives it."
            )
        entries = [np.asarray(entry.pick(observation))[None] for entry in self.spec.observations]
        mask = find_mask(observation, {}) if action_mask is None else action_mask
        action, memory = self._act_checked(
            entries, None if mask is None else [mask], memory, deterministic
        )
        return action[0], None if memory is None else memory[0]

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
            return self._act_checked(entries, masks, state, deterministic)
        return self.act(observation, state, action_mask=action_masks, deterministic=deterministic)

    def _act_checked(
        self, entries: list[np.ndarray], masks: Any, memory: Any, deterministic: bool
    ) -> tuple[Any, Any]:
        spec, count = self.spec, len(entries[0])
        for index, entry in enumerate(spec.observations):
            entries[index] = value = entries[index].astype(entry.space.stored_dtype)
            if entry.space.invalid(value).any():
                raise UsageError(
                    f"{entry.name} is NaN, infinite or outside {entry.space}. Correct it."
                )
        mask = None
        if masks is not None and spec.mask_parts:
            mask = np.stack([spec.flat_mask(one) for one in masks])
            if spec.lacks_action(mask).any():
                raise UsageError("The action mask allows nothing. Allow at least one action.")
        elif spec.masked:
            raise UsageError(
                "This policy was trained with action masks, and without one it could choose a "
                "forbidden action. Pass action_mask= (action_masks= to predict)."
            )
        if memory is None:
            memory = np.zeros((count, self.memory_size), np.float32)
        elif np.size(memory) != count * self.memory_size:
            raise UsageError("This is not the policy's memory. Pass what it returned, or None.")
        memory = np.asarray(memory, np.float32).reshape(count, self.memory_size)
        rng = None if deterministic else self._rng
        action, memory = self.act_on_rows(tuple(entries), mask, memory, rng)
        return spec.env_action(action), np.array(memory) if self.memory_size else None

    def act_on_rows(
        self,
        observation: tuple[Array, ...],
        mask: Array,
        memory: Array,
        rng: np.random.Generator | None,
    ) -> tuple[np.ndarray, Array]:
        """Acts on a batch in the agent's own form, without checks. With `rng`, it samples."""
        seed = None if rng is None else rng.integers(2**31, dtype=np.int32)
        action, memory = _act(*self._flat, (observation, mask, memory), seed)
        return np.asarray(action), memory

    def make_env(self) -> Any:
        """The Gymnasium environment that it was trained on, with the same preprocessing."""
        return EnvSource.from_untrusted(self.origin).make_gymnasium()

    def save(self, path: str | PathLike[str]) -> None:
        settings = self._agent.settings
        header = {
            "algorithm": name_of(type(settings)),
            "name": self.name,
            "settings": settings.values(),
            "spec": self.spec.to_json(),
            "origin": self.origin,
        }
        data = storage.encode(KIND, FORMAT_VERSION, header, storage.to_arrays(self._actor))
        place = Path(path).expanduser()
        place.parent.mkdir(parents=True, exist_ok=True)
        storage.write_whole(place, data)

    def __repr__(self) -> str:
        algorithm, origin = name_of(type(self._agent.settings)), self.origin
        return f"<Policy: {algorithm} on {origin['env']} after {origin['step']:,} steps>"


def read_policy(path: Path, algorithm: str | type[Algorithm] | None = None) -> Policy:
    """Imports nothing that the file names. A user's own agent is passed as `algorithm`."""
    devices.start()
    header, arrays = storage.read(path, KIND, FORMAT_VERSION)
    if algorithm is None and ":" in str(header.get("algorithm")):
        raise UsageError(
            f"{path} was made by the agent {header['algorithm']!r}, and a policy file never causes "
            "an import. If you trust that code, name it with --agent (agent= in Python)."
        )
    cls = algorithm or str(header.get("algorithm"))
    cls = find_algorithm(cls) if isinstance(cls, str) else cls
    try:
        reject_unknown(header["settings"], cls.fields(), name_of(cls))
        agent = cls(**header["settings"]).build(EnvSpec.from_json(header["spec"]))
        name = header.get("name", MAIN)
        like = jax.eval_shape(lambda: all_actors(agent, agent.init(jax.random.key(0)))[name])
        origin = {"env": "", "step": 0, **header["origin"]}
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"The header of {path} is damaged ({error}). Copy the file again from its run."
        ) from None
    return Policy(agent, storage.from_arrays(like, arrays, path), origin, name)
