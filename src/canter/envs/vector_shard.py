"""A user's own `VectorEnv` as the one shard of a batch."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from canter.envs import records
from canter.envs.info import read_fields
from canter.envs.protocol import SUCCESS_KEYS, UNREPORTED, EpisodeSeeds
from canter.envs.records import FIRST, LAST, TERMINAL
from canter.errors import UsageError
from canter.spaces import EnvSpec


def check_autoreset(envs: VectorEnv) -> None:
    declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))
    if mode != AutoresetMode.NEXT_STEP:
        raise UsageError(
            f"This VectorEnv resets in the mode {mode.name}. Make it with "
            "autoreset_mode=AutoresetMode.NEXT_STEP, or pass a function that returns one env."
        )


def vector_mask_method(envs: Any) -> Any:
    inner = envs.unwrapped
    if hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "action_masks")):
        return lambda: inner.call("action_masks")
    return getattr(envs, "action_masks", None) or getattr(inner, "action_masks", None)


def info_of(info: Any, index: int) -> dict[str, Any]:
    """One environment's part of a VectorEnv's `info`, without nested entries."""
    flat = {k: x for k, x in info.items() if np.ndim(x) and not str(k).startswith("_")}
    return {k: x[index] for k, x in flat.items() if f"_{k}" not in info or info[f"_{k}"][index]}


class VectorShard:
    """Its episodes have no seeds of their own, so they cannot be replayed."""

    def __init__(
        self, envs: VectorEnv, spec: EnvSpec, seeds: EpisodeSeeds, out: np.ndarray, owned: bool
    ) -> None:
        self._envs, self._spec, self._seeds, self._out, self._owned = envs, spec, seeds, out, owned
        self._method = vector_mask_method(envs)
        self._tick = 0
        self._started = False

    def step(self, actions: bytes) -> None:
        self._tick += 1
        if not self._started:
            self.begin(self._tick)
            return
        batch = np.frombuffer(actions, self._spec.action_dtype).reshape(len(self._out), -1)
        first = (self._out["flags"] & LAST) != 0
        observation, reward, terminated, truncated, info = self._envs.step(
            self._spec.env_action(batch)
        )
        ending = np.where(terminated, LAST | TERMINAL, np.where(truncated, LAST, 0))
        self._write(observation, info, np.where(first, 0, reward), np.where(first, FIRST, ending))

    def _write(self, observation: Any, info: Any, reward: Any, flags: Any) -> None:
        self._out["reward"], self._out["flags"] = reward, flags
        for index, entry in enumerate(self._spec.observations):
            self._out[str(index)] = entry.pick(observation)
        reported = (np.asarray(info[key], bool) for key in SUCCESS_KEYS if key in info)
        self._out["success"] = next(reported, UNREPORTED)
        for i in range(len(self._out)) if self._spec.logged else ():
            self._out["info"][i] = read_fields(self._spec.logged, info_of(info, i))
        if self._spec.masked:
            masks = records.find_masks(observation, info, self._method)
            for i, ended in enumerate(self._out["flags"] & LAST):
                if not ended and (masks is None or masks[i] is None):
                    raise records.missing_mask()
                self._out["mask"][i] = True if ended else self._spec.flat_mask(masks[i])

    def wait(self) -> None:
        pass

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self, method)(*args)

    def begin(self, first_episode: int) -> None:
        self._started = True
        # Environment i gets the seed plus i, which must still fit in 31 bits.
        self._write(*self._envs.reset(seed=self._seeds(first_episode) // 2), 0, FIRST)

    def position(self) -> np.ndarray:
        return np.tile([self._tick, -1], (len(self._out), 1))

    def replay(self, position: np.ndarray, actions: np.ndarray) -> None:
        self._tick = int(position[0, 0])

    def abandon(self, which: np.ndarray) -> None:
        self._started = False

    def close(self) -> None:
        if self._owned:
            self._envs.close(
                **{"terminate": True} if isinstance(self._envs.unwrapped, AsyncVectorEnv) else {}
            )
