"""How a caller follows a run and stops it."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from canter.envs import worker
from canter.policy.policy import Policy
from canter.training.gangs import Gangs
from canter.training.progress import Progress

type Callback = Callable[[int, int, dict[str, Any], Policy], object]

# Shells and wrappers often deliver one key press twice.
IMPATIENT_AFTER_SECONDS = 1.0


class Stop(threading.Event):
    """It also counts as set when that of a larger job is."""

    def __init__(self, outer: threading.Event | None = None) -> None:
        super().__init__()
        self._outer = outer

    def is_set(self) -> bool:
        return super().is_set() or bool(self._outer and self._outer.is_set())


@dataclass(frozen=True)
class Control:
    progress: Progress
    callback: Callback | None = None
    stop: threading.Event = field(default_factory=Stop)
    # Gets a seed's number whenever its evaluations are up to date and it has steps left.
    evaluated: Callable[[int], None] = lambda seed: None
    gangs: Gangs = field(default_factory=Gangs)
    turn: int = 0  # Its place among runs that share the devices.
    began: float = field(default_factory=time.perf_counter)


@contextlib.contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """Makes Ctrl-C or SIGTERM set it. A later Ctrl-C interrupts as usual."""
    times = []

    def handle(number: int, frame: Any) -> None:
        times.append(time.monotonic())
        if len(times) == 1:
            stop.set()
            with contextlib.suppress(OSError):  # Unlike print, this is safe in a handler.
                os.write(2, b"\nSaving after this update. Ctrl-C again drops it.\n")
        elif number == signal.SIGINT and times[-1] - times[0] > IMPATIENT_AFTER_SECONDS:
            worker.kill_all()
            raise KeyboardInterrupt

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
