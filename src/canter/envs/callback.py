"""Steps host environments from inside a compiled program."""

import ctypes
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

from canter.envs.records import record_dtype, to_rows
from canter.rows import TimeStep
from canter.spaces import Array, EnvSpec

# From actions to the next records, as bytes [environments, record size]. It never raises.
type Tick = Callable[[np.ndarray], np.ndarray]

_hosts: dict[int, Tick] = {}
_handles = itertools.count()


def register(tick: Tick) -> int:
    """A number by which a program finds `tick`, so that the program itself names none."""
    handle = next(_handles)
    _hosts[handle] = tick
    return handle


def release(handle: int) -> None:
    del _hosts[handle]


class _KeptThread(threading.local):
    """Keeps Python's state for one of XLA's threads, from its first use there.

    Python would otherwise map and unmap memory for every call, which costs more than a simple
    environment's step.
    """

    kept = True

    def __init__(self) -> None:
        ctypes.pythonapi.PyGILState_Ensure()


_thread = _KeptThread()


def _tick_in_place(context: Any, out: Any, token: Any, actions: Any) -> None:
    _ = _thread.kept
    # np.asarray would first try every other protocol, which takes several times as long.
    out[1].__array__()[...] = _hosts[token.__array__().item()](actions.__array__())


def _tick_by_copy(token: Any, actions: Any) -> tuple[Any, np.ndarray]:
    return token, _hosts[np.asarray(token).item()](np.asarray(actions)).copy()


@dataclass(frozen=True)
class HostStepper:
    """The state is the batch's handle. Passing it through every call keeps the calls in order."""

    spec: EnvSpec
    count: int
    in_place: bool  # Only a CPU's buffers can be written from Python.

    on_host = True

    def init(self, key: Array) -> Array:
        return jnp.int32(0)

    def prepare(
        self, state: Array, handle: Array, key: Array, ticks: int, training_step: Array
    ) -> tuple[Array, None]:
        return handle, None

    def step(self, state: Array, last: Array, action: Array, inputs: None) -> tuple[Any, TimeStep]:
        dtype = record_dtype(self.spec)
        shapes = (
            jax.ShapeDtypeStruct((), jnp.int32),
            jax.ShapeDtypeStruct((self.count, dtype.itemsize), jnp.uint8),
        )
        if self.in_place:
            state, data = buffer_callback(
                _tick_in_place, shapes, has_side_effect=True, input_output_aliases={0: 0}
            )(state, action)
        else:
            state, data = io_callback(_tick_by_copy, shapes, state, action)

        def field(name: str) -> Array:
            assert dtype.fields
            kind, offset = dtype[name], dtype.fields[name][1]
            part = data[:, offset : offset + kind.itemsize]
            part = part != 0 if kind.base == np.bool_ else part.view(kind.base)
            return part.reshape(self.count, *kind.shape)

        return state, to_rows(self.spec, field)
