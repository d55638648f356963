"""A shard in a process of its own.

Workers start from this module, never by forking, and get the environment by cloudpickle. So they
work from a notebook or a script with no `__main__` guard, and they do not import JAX.
"""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from canter.errors import TrainingError

_STEP, _CALL, _DONE, _FAILED = b"s", b"c", b"d", b"f"
# Waking a sleeping core takes longer than stepping a simple environment, so both sides keep
# polling this long before they sleep.
SPIN_SECONDS = 1e-3

_processes: weakref.WeakSet[subprocess.Popen[bytes]] = weakref.WeakSet()


def kill_all() -> None:
    """Frees whatever is waiting for a worker."""
    for process in list(_processes):
        process.kill()


class _Channel:
    """Messages, each after its length. `multiprocessing`'s Connection is too slow for a tick."""

    def __init__(self, connection: socket.socket, spin: bool) -> None:
        self._connection, self._spin = connection, spin
        self._reader = os.fdopen(connection.fileno(), "rb", closefd=False)
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)

    def send(self, message: bytes) -> None:
        self._connection.sendall(len(message).to_bytes(8) + message)

    def receive(self) -> bytes:
        if self._spin:
            deadline = time.perf_counter() + SPIN_SECONDS
            while not self._poller.poll(0) and time.perf_counter() < deadline:
                os.sched_yield()
        size = int.from_bytes(self._reader.read(8))
        message = self._reader.read(size)
        if not 0 < size == len(message):
            raise EOFError
        return message

    def close(self) -> None:
        self._connection.close()


class WorkerShard:
    """Runs the shard that `build(out)` returns in another process, and mirrors its records."""

    def __init__(self, build: Callable[[np.ndarray], Any], out: np.ndarray, spin: bool) -> None:
        # The user's program may have registered the environment's id, or registered it anew.
        job = cloudpickle.dumps((build, out, dict(gymnasium.registry)))
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):  # Whatever default timeout the program has set.
            end.setblocking(True)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), str(int(spin)), *sys.path],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the parent, which still needs its workers.
                env={"OMP_NUM_THREADS": "1", **os.environ, "JAX_PLATFORMS": "cpu"},
            )
        _processes.add(self._process)
        self._channel = _Channel(ours, spin)
        self._out = out.view(np.uint8).data
        self._job: bytes | None = job  # Sent at first use, so that start-up overlaps other work.

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # A dead worker is reported by `wait`.
            if self._job:
                self._channel.send(self._job)
                self._job = None
            self._channel.send(message)

    def step(self, actions: bytes) -> None:
        self._send(_STEP + actions)

    def wait(self) -> Any:
        try:
            reply = self._channel.receive()
        except EOFError, OSError:
            raise TrainingError(
                f"An environment's worker process died with status {self._process.wait()}. "
                "Use --env-workers 0 to run the environment in this process and see why."
            ) from None
        if reply[:1] == _FAILED:
            raise _unpack_error(reply[1:])
        end = 1 + len(self._out)
        self._out[:] = reply[1:end]
        return pickle.loads(reply[end:]) if len(reply) > end else None

    def call(self, method: str, *args: Any) -> Any:
        self._send(_CALL + pickle.dumps((method, args)))
        return self.wait()

    def close(self) -> None:
        self._channel.close()
        try:
            self._process.wait(timeout=0 if self._job else 5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _pack_error(error: BaseException) -> bytes:
    text = "".join(traceback.format_exception(error))
    try:
        return pickle.dumps((cloudpickle.dumps(error), text))
    except Exception:
        return pickle.dumps((b"", text))


def _unpack_error(data: bytes) -> BaseException:
    packed, text = pickle.loads(data)
    try:
        error = pickle.loads(packed)
    except Exception:  # Not every exception survives pickling.
        error = RuntimeError(text.strip().splitlines()[-1])
    error.add_note(f"\nIn the environment's worker process:\n{text}")
    return error


_BOOT = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve()"


def serve() -> None:
    """A worker's life. It ends when the parent closes the connection or dies."""
    for number in (signal.SIGINT, signal.SIGTERM):  # Schedulers signal every process of a job.
        signal.signal(number, lambda *_: None)
    # The parent's ids arrive first, and importing the environment's module registers them again.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    channel = _Channel(socket.socket(fileno=int(sys.argv[1])), spin=sys.argv[2] == "1")
    shard = None
    with contextlib.suppress(EOFError, OSError):
        job = channel.receive()
        while message := channel.receive():
            try:
                if shard is None:
                    build, out, specs = pickle.loads(job)
                    out = out.copy()
                    gymnasium.registry.update(specs)
                    shard = build(out)
                if message[:1] == _STEP:
                    shard.step(message[1:])
                    result = b""
                else:
                    method, args = pickle.loads(message[1:])
                    result = pickle.dumps(getattr(shard, method)(*args))
                reply = _DONE + out.tobytes() + result
            except BaseException as error:
                reply = _FAILED + _pack_error(error)
            channel.send(reply)
    if shard is not None:
        shard.close()
