"""Spreads a run's seeds over threads, and turns signals into an orderly stop."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from canter.envs import worker
from canter.training.loggers import Loggers
from canter.training.plan import Plan
from canter.training.progress import Progress
from canter.training.seed import Callback, train_seed

# Shells and wrappers often deliver one key press twice.
IMPATIENT_AFTER_SECONDS = 1.0


@contextlib.contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """An event that Ctrl-C or SIGTERM sets. A later Ctrl-C interrupts as usual."""
    stop, times = threading.Event(), []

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
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def share_time(plan: Plan, steps_taken: Mapping[int, int], began: float) -> dict[int, float]:
    """Each seed's deadline. Seeds that have to take turns get equal parts of `time_limit`."""
    settings, now = plan.config.run, time.perf_counter()
    left = began + (settings.time_limit or math.inf) - now
    waiting = [seed for seed in settings.seed_range if steps_taken.get(seed, 0) < settings.steps]
    turns = -(-len(waiting) // plan.threads)
    return {seed: now + left * (k // plan.threads + 1) / turns for k, seed in enumerate(waiting)}


def train_seeds(
    plan: Plan,
    run: Path,
    progress: Progress,
    stop: threading.Event,
    callback: Callback | None,
    deadlines: Mapping[int, float],
    loggers: Loggers,
) -> None:
    """If one seed fails, the others save and stop, and its exception is raised."""
    turn = threading.Lock()

    def in_turn(*args: Any) -> object:
        with turn:
            return callback and callback(*args)

    def train(seed: int) -> None:
        try:
            if not stop.is_set():
                deadline = deadlines.get(seed, math.inf)
                train_seed(plan, run, seed, progress, stop, callback and in_turn, deadline, loggers)
        except BaseException:
            stop.set()
            raise

    if plan.threads == 1:  # On the caller's thread, where a user's environment expects to be.
        for seed in plan.config.run.seed_range:
            train(seed)
        return
    with ThreadPoolExecutor(plan.threads) as pool:
        futures = [pool.submit(train, seed) for seed in plan.config.run.seed_range]
        # Python runs signal handlers on this thread, and only when it wakes.
        while wait(futures, timeout=0.2).not_done:
            pass
    for future in futures:
        future.result()
