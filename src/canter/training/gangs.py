"""Lets seeds and trials that share a program run their chunks as one batch.

Each seed keeps its own thread, logs, checkpoints and stops. They only meet for a chunk.
"""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from canter.storage import is_key
from canter.training.loop import Orders
from canter.training.program import Stack


def _stacked(*leaves: Any) -> Any:
    return jnp.stack(leaves) if is_key(leaves[0]) else np.stack(leaves)


class Gang:
    """A chunk runs once every member has asked for one. Empty places get no updates."""

    def __init__(self, chunk: Any, stack: Stack) -> None:
        self._chunk, self._stack = chunk, stack
        self._lock, self._members = threading.Lock(), 0
        self._waiting: list[tuple[Any, Future[Any]]] = []

    @contextlib.contextmanager
    def membership(self) -> Iterator[None]:
        with self._lock:
            self._members += 1
        try:
            yield
        finally:
            with self._lock:
                self._members -= 1
                self._run_if_ready()

    def __call__(self, state: Any, agent: Any, orders: Orders) -> Any:
        result: Future[Any] = Future()
        with self._lock:
            self._waiting.append(((state, agent, orders), result))
            self._run_if_ready()
        return result.result()

    def _run_if_ready(self) -> None:
        if not self._waiting or len(self._waiting) < min(self._members, self._stack.size):
            return
        (requests, results), self._waiting = zip(*self._waiting, strict=True), []
        try:
            members = [(*rest, orders._replace(demos=None)) for *rest, orders in requests]
            idle = (*members[0][:2], members[0][2]._replace(updates=np.int32(0)))
            members += [idle] * (self._stack.size - len(members))
            inputs = jax.device_put(jax.tree.map(_stacked, *members), self._stack.sharding)
            demos = jax.device_put(requests[0][2].demos, self._stack.sharding.update(spec=jax.P()))
            outputs = jax.tree.map(
                lambda x: jax.device_put(x, jax.local_devices()[0]) if is_key(x) else np.asarray(x),
                self._chunk(*inputs, demos),
            )
            for place, result in enumerate(results):
                result.set_result(jax.tree.map(lambda x, k=place: x[k, ...], outputs))
        except BaseException as error:
            for result in results:
                if not result.done():
                    result.set_exception(error)


class Gangs:
    """One for each program. `runs` is how many may be using them at once."""

    def __init__(self, runs: int = 1) -> None:
        self.runs = runs
        self._known: dict[Any, Gang] = {}

    def gang(self, chunk: Any, stack: Stack, demos_hash: Any) -> Gang:
        return self._known.setdefault((chunk, demos_hash), Gang(chunk, stack))
