"""A batch of Gymnasium environments, made of shards, behind the compiled loop's callback."""

import collections
import math
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canter.envs import callback
from canter.envs.records import to_rows
from canter.envs.shard import Shard
from canter.errors import Diverged
from canter.rows import TimeStep
from canter.spaces import Box, EnvSpec

# Open episodes are kept as their actions. One that outgrows these cannot be resumed exactly.
HISTORY_TICKS = 200_000
HISTORY_BYTES = 2**27


class HostBatch:
    """`shards` pairs each shard with its part of `records`; one that steps here comes last.

    The program runs on a helper thread, which leaves the caller's free for signals. XLA may run a
    callback on any thread, and some simulators are tied to the one that made them, so unless
    `any_thread` holds, steps are passed back to the thread that calls `serve`.
    """

    def __init__(
        self,
        spec: EnvSpec,
        records: np.ndarray,
        shards: Sequence[tuple[Shard, slice]],
        any_thread: bool,
    ) -> None:
        self.handle = callback.register(self.tick)
        self._spec, self._records, self._shards = spec, records, shards
        self._bytes = records.view(np.uint8).reshape(len(records), -1)
        self._continuous = isinstance(spec.action, Box)
        size = 4 * spec.action_size
        self._spans = [(shard, part.start * size, part.stop * size) for shard, part in shards]
        longest = min(HISTORY_TICKS, HISTORY_BYTES // (size * len(records)))
        self._history: collections.deque[bytes] = collections.deque(maxlen=longest)
        self._error: BaseException | None = None
        self._any_thread = any_thread
        self._requests: queue.SimpleQueue[np.ndarray | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[None] = queue.SimpleQueue()

    def _step(self, actions: np.ndarray) -> None:
        if self._continuous and not math.isfinite(actions.sum()):
            raise Diverged("an action")
        data = actions.tobytes()
        self._history.append(data)
        for shard, start, end in self._spans:
            shard.step(data[start:end])
        for shard, _, _ in self._spans:
            shard.wait()

    def _step_or_stall(self, actions: np.ndarray) -> None:
        try:
            self._step(actions)
        except BaseException as error:  # Inside a callback it would lose its type and traceback.
            self._error = error

    def tick(self, actions: np.ndarray) -> np.ndarray:
        if self._error is None:
            if self._any_thread:
                self._step_or_stall(actions)
            else:
                self._requests.put(actions)
                self._replies.get()
        if self._error is not None:
            self._records["reward"] = np.nan  # The loop stops at a reward that is not finite.
        return self._bytes

    def serve[Result](self, program: Callable[[], Result]) -> tuple[Result, BaseException | None]:
        result = self._serve_from_queue(program)
        if self._error is None:
            self._forget_ended_episodes()
        return result, self._error

    def _serve_from_queue[Result](self, program: Callable[[], Result]) -> Result:
        outcome: list[Any] = []

        def run() -> None:
            try:
                outcome.append(program())
            except BaseException as error:
                outcome.append(error)
            self._requests.put(None)

        helper = threading.Thread(target=run)
        helper.start()
        try:
            while (actions := self._requests.get()) is not None:
                self._step_or_stall(actions)
                self._replies.put(None)
        except BaseException as error:  # A signal handler raised. Let the program run out.
            self._error = error
            self._replies.put(None)
        helper.join()
        if isinstance(outcome[0], BaseException):
            raise outcome[0]
        return outcome[0]

    def _position(self) -> np.ndarray:
        return np.concatenate([shard.call("position") for shard, _ in self._shards])

    def _forget_ended_episodes(self) -> None:
        for _ in range(len(self._history) - max(0, self._position()[:, 1].max())):
            self._history.popleft()

    def _rows(self) -> TimeStep:
        return to_rows(self._spec, self._records.copy().__getitem__)

    def snapshot(self) -> dict[str, np.ndarray]:
        actions = np.frombuffer(b"".join(self._history), self._spec.action_dtype)
        shape = (-1, len(self._records), self._spec.action_size)
        return {"position": self._position(), "actions": actions.reshape(shape)}

    def restore(self, snapshot: Mapping[str, np.ndarray], rows: TimeStep) -> np.ndarray:
        position, actions = snapshot["position"], snapshot["actions"]
        self._history.extend(tick.tobytes() for tick in actions)
        for shard, part in self._shards:
            shard.call("replay", position[part], actions[:, part])
        replayed = self._rows()
        same = (self._position()[:, 1] >= 0) & (replayed.reward == rows.reward)
        for found, wanted in zip(replayed.observation, rows.observation, strict=True):
            same &= (found == wanted).reshape(len(same), -1).all(axis=1)
        for shard, part in self._shards:
            shard.call("abandon", ~same[part])
        return ~same & ~rows.last

    def begin(self, first_episode: int, training_step: int) -> TimeStep:
        for shard, _ in self._shards:
            shard.call("begin", first_episode)
        return self._rows()

    def advance(self, action: np.ndarray) -> tuple[TimeStep, np.ndarray]:
        self._step(action)
        self._history.clear()
        return self._rows(), self._records["success"].copy()

    def close(self) -> None:
        callback.release(self.handle)
        for shard, _ in self._shards:
            shard.close()
