"""A trained world model that stands alone: it follows real observations, and imagines onward."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from canter.agents.protocol import Agent, Simulator
from canter.envs.records import find_mask
from canter.errors import UsageError
from canter.policy import files, inputs

KIND = "world model"


class Belief(NamedTuple):
    """What the model knows at one moment of one episode."""

    memory: np.ndarray
    latents: np.ndarray  # The class of each categorical variable, or the Gaussian ones' values.


@dataclass(frozen=True)
class Dream:
    """One entry per action: what the model expects to follow it."""

    # In the environment's own units and layout; a Dict or a Tuple has an array under each key.
    # Zeros and ones come as chances, and a discrete entry as its likeliest value.
    observations: Any
    rewards: np.ndarray  # As the learner saw them: under `reward_clip`, clipped.
    continues: np.ndarray  # The chance that the step does not terminate the episode.
    action_masks: np.ndarray | None
    belief: Belief  # After the last action.


@functools.partial(jax.jit, static_argnums=0)
def _call(method: str, simulator: Simulator, seed: Any, *arguments: Any) -> Any:
    return getattr(simulator, method)(*arguments, None if seed is None else jax.random.key(seed))


def _listed(name: str, items: Any) -> list[Any]:
    if isinstance(items, Mapping) or not np.iterable(items):
        raise UsageError(f"{name} takes a list with an entry per step. Put one step in brackets.")
    return list(items)


def _generator(seed: int | None) -> np.random.Generator | None:
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise UsageError(f"seed takes a whole number from 0, not {seed!r}.")
    return None if seed is None else np.random.default_rng(seed)


class WorldModel:
    """Given a `seed`, its methods sample the latents. Otherwise they take the likeliest."""

    def __init__(self, agent: Agent, simulator: Simulator, origin: Mapping[str, Any]) -> None:
        self.spec, self.origin = agent.spec, origin
        self._agent, self._simulator = agent, jax.tree.map(np.array, simulator)

    @functools.cached_property
    def _placed(self) -> Simulator:
        return jax.device_put(self._simulator)

    def _run(self, method: str, rng: np.random.Generator | None, *arguments: Any) -> Any:
        seed = None if rng is None else rng.integers(2**31, dtype=np.int32)
        return _call(method, self._placed, seed, *arguments)

    def _state(self, belief: Belief) -> tuple[np.ndarray, ...]:
        if not (isinstance(belief, Belief) and self._simulator.accepts(*belief)):
            raise UsageError("This is not the model's belief. Pass what its `observe` returned.")
        return belief.memory[None], belief.latents[None]

    def observe(
        self,
        observations: Iterable[Any],
        actions: Iterable[Any] = (),
        belief: Belief | None = None,
        *,
        action_masks: Sequence[Any] | None = None,
        seed: int | None = None,
    ) -> Belief:
        """Follows an episode from its first observation, with an action between each two.

        To go on from a `belief` instead, give the action that led to each observation.
        """
        observations, actions = _listed("observations", observations), _listed("actions", actions)
        needed = len(observations) - (belief is None)
        if len(actions) != needed or not observations:
            raise UsageError(
                f"There are {len(observations)} observations and {len(actions)} actions. From an "
                "episode's start, give one action fewer than observations; after a belief, as many."
            )
        if action_masks is not None and len(action_masks) != len(observations):
            raise UsageError("action_masks needs one mask for each observation.")
        rng, spec = _generator(seed), self.spec
        state, remaining = None if belief is None else self._state(belief), iter(actions)
        for index, observation in enumerate(observations):
            entries = inputs.one_row(spec, observation, KIND)
            mask = find_mask(observation, {}) if action_masks is None else action_masks[index]
            if spec.masked and mask is None:
                raise UsageError("This model was trained with action masks. Pass action_masks=.")
            rows = inputs.checked_rows(spec, entries, [mask] if spec.masked else None)
            action = None if state is None else inputs.one_action(spec, next(remaining))
            state = self._run("observe", rng, state, action, *rows)
        return Belief(*(np.array(x)[0] for x in state or ()))

    def imagine(self, belief: Belief, actions: Iterable[Any], *, seed: int | None = None) -> Dream:
        """Takes the `actions` in turn, and sees nothing."""
        rng, state, steps = _generator(seed), self._state(belief), []
        for action in _listed("actions", actions):
            state, step = self._run("imagine", rng, state, inputs.one_action(self.spec, action))
            steps.append(jax.device_get(step))
        if not steps:
            raise UsageError("There are no actions to imagine. Give at least one.")
        entries, *others = jax.tree.map(lambda *parts: np.concatenate(parts), *steps)
        return Dream(self.spec.nest(entries), *others, Belief(*(np.array(x)[0] for x in state)))  # type: ignore[call-arg]

    def save(self, path: str | PathLike[str]) -> None:
        files.write_part(path, KIND, self._agent, self._simulator, origin=self.origin)

    def __repr__(self) -> str:
        return f"<WorldModel of {self.origin['env']} after {self.origin['step']:,} steps>"


def read_world_model(path: Path, own: files.OwnCode) -> WorldModel:
    def pick(agent: Agent, state: Any, _: Any) -> Simulator:
        if (simulator := agent.simulator(state)) is None:
            raise ValueError("its agent has no world model")
        return simulator

    agent, simulator, header = files.read_part(path, KIND, own, pick)
    return WorldModel(agent, simulator, header["origin"])
