"""Steps some of a batch's Gymnasium environments, in this process or in a worker.

Such an environment cannot be copied. Instead every episode has a seed of its own, so that its
seed and its actions so far lead back to any point in it.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from canter.envs import records
from canter.envs.info import read_fields
from canter.envs.protocol import SUCCESS_KEYS, UNREPORTED, EpisodeSeeds
from canter.envs.records import FIRST, LAST, TERMINAL
from canter.spaces import MASK_KEY, EnvSpec


class Shard(Protocol):
    """Consecutive environments of a batch, which write their records to `out`."""

    def step(self, actions: bytes) -> None:
        """Starts one tick, with the agent's actions for these environments."""

    def wait(self) -> None:
        """Returns when the tick's records are written."""

    def call(self, method: str, *args: Any) -> Any:
        """Calls `begin`, `position`, `replay` or `abandon`."""

    def close(self) -> None: ...


class LocalShard:
    """Environment i of a batch of `width` plays the episodes i, i + width, i + 2 * width..."""

    def __init__(
        self,
        envs: Sequence[Any],
        spec: EnvSpec,
        seeds: EpisodeSeeds,
        out: np.ndarray,
        start: int,
        width: int,
        owned: bool = True,
        lives: bool = False,
    ) -> None:
        self._envs, self._spec, self._seeds, self._out, self._width = envs, spec, seeds, out, width
        self._start, self._owned = start, owned
        self._methods = [records.mask_method(env) for env in envs]
        # Views made once, because indexing costs as much as the copy.
        self._flags: Any = out["flags"].data
        self._rewards: Any = out["reward"].data
        self._slots = [
            [
                (out[str(k)][i, ...], entry.space.shape, None if entry.is_whole else entry.pick)
                for k, entry in enumerate(spec.observations)
            ]
            for i in range(len(envs))
        ]
        self._info = out["info"] if spec.logged else None
        self._lives = [0] * len(envs) if lives else None  # Only where a lost one is terminal.
        self._evaluating = False
        self._tick = 0
        self._began = [0] * len(envs)  # The tick of each open episode's reset.
        self._episodes = [start + i - width for i in range(len(envs))]
        self._ended = [True] * len(envs)

    def step(self, actions: bytes) -> None:
        self._tick += 1
        ended = self._ended
        batch = np.frombuffer(actions, self._spec.action_dtype).reshape(len(ended), -1)
        for i, action in enumerate(self._spec.env_action(batch)):
            if not ended[i]:
                self._step(i, action)
            elif not self._evaluating:
                self._reset(i, self._episodes[i] + self._width)

    def _reset(self, i: int, episode: int) -> None:
        self._episodes[i], self._began[i], self._ended[i] = episode, self._tick, False
        result = self._envs[i].reset(seed=self._seeds(episode))
        try:
            observation, info = result
            self._rewards[i], self._flags[i] = 0, FIRST
            self._store(i, observation)
        except Exception:
            records.check_reset(self._spec, result)
            raise
        if self._lives:
            self._lives[i] = info.get("lives", 0)
        self._read_mask(i, observation, info)

    def _step(self, i: int, action: Any) -> None:
        result = self._envs[i].step(action)
        try:
            observation, reward, terminated, truncated, info = result
            self._rewards[i] = reward if type(reward) is float else np.asarray(reward).item()
            self._store(i, observation)
            if terminated or truncated:
                self._flags[i], self._ended[i] = LAST | TERMINAL if terminated else LAST, True
            else:
                self._flags[i] = 0
        except Exception:
            records.check_step(self._spec, result)
            raise
        if self._lives:
            before, self._lives[i] = self._lives[i], info.get("lives", self._lives[i])
            self._flags[i] |= TERMINAL if self._lives[i] < before else 0
        if self._spec.masked or MASK_KEY in info:
            self._read_mask(i, observation, info)
        if self._info is not None:
            self._info[i] = read_fields(self._spec.logged, info)
        if self._evaluating:
            reported = (np.all(info[key]) for key in SUCCESS_KEYS if key in info)
            self._out["success"][i] = next(reported, UNREPORTED)

    def _store(self, i: int, observation: Any) -> None:
        for slot, shape, pick in self._slots[i]:
            slot[...] = value = pick(observation) if pick else observation
            if getattr(value, "shape", ()) != shape and np.shape(value) != shape:
                raise ValueError("NumPy would broadcast it.")  # The caller words the message.

    def _read_mask(self, i: int, observation: Any, info: Any) -> None:
        if not self._spec.mask_parts:
            return
        if self._ended[i]:  # Nothing acts on a final observation, so it needs no mask.
            if self._spec.masked:
                self._out["mask"][i] = True
            return
        mask = records.find_mask(observation, info, self._methods[i])
        if (mask is not None) != self._spec.masked:
            raise records.missing_mask()
        if mask is not None:
            self._out["mask"][i] = self._spec.flat_mask(mask)

    def wait(self) -> None:
        pass

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self, method)(*args)

    def begin(self, first_episode: int) -> None:
        """Starts one episode in each environment, after which it stands still."""
        self._evaluating = True
        for i in range(len(self._envs)):
            self._reset(i, first_episode + self._start + i)

    def position(self) -> np.ndarray:
        """[environments, 2]: each one's latest episode and its steps, or -1 if it has ended."""
        steps = np.where(self._ended, -1, self._tick - np.array(self._began))
        return np.stack([self._episodes, steps], axis=1)

    def replay(self, position: np.ndarray, actions: np.ndarray) -> None:
        """Plays each open episode again, given the latest `actions` [ticks, environments, size].

        An environment that cannot get there is left as if its episode had ended.
        """
        for i, (episode, steps) in enumerate(position.tolist()):
            self._episodes[i], self._ended[i] = episode, True
            if not 0 <= steps <= len(actions):
                continue
            self._reset(i, episode)
            self._began[i] = self._tick - steps
            try:
                for action in self._spec.env_action(actions[len(actions) - steps :, i]):
                    self._step(i, action)
                    if self._ended[i]:
                        break
            except Exception:  # On another course, the old actions may be illegal.
                self._ended[i] = True

    def abandon(self, which: np.ndarray) -> None:
        """Makes the marked environments reset at the next tick."""
        self._ended = (which | self._ended).tolist()

    def close(self) -> None:
        for env in self._envs if self._owned else ():
            env.close()
