"""Spreads a run's seeds over threads and devices."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from canter.training.control import Control
from canter.training.loggers import Loggers
from canter.training.plan import Plan
from canter.training.seed import train_seed


def _share_time(plan: Plan, steps_taken: Mapping[int, int], began: float) -> dict[int, float]:
    """Each seed's deadline. Seeds that have to take turns get equal parts of `time_limit`."""
    settings, now = plan.config.run, time.perf_counter()
    left = began + (settings.time_limit or math.inf) - now
    waiting = [seed for seed in settings.seed_range if steps_taken.get(seed, 0) < settings.steps]
    turns = -(-len(waiting) // plan.threads)
    return {seed: now + left * (k // plan.threads + 1) / turns for k, seed in enumerate(waiting)}


def train_seeds(plan: Plan, run: Path, steps_taken: Mapping[int, int], control: Control) -> None:
    """If one seed fails, the others save and stop, and its exception is raised."""
    settings, callback, turn = plan.config.run, control.callback, threading.Lock()
    deadlines = _share_time(plan, steps_taken, control.began)
    loggers = Loggers(settings.loggers, plan.config.values(), control.progress.say)

    def in_turn(*args: Any) -> object:
        with turn:
            return callback and callback(*args)

    control = dataclasses.replace(control, callback=callback and in_turn)

    def train(seed: int) -> None:
        try:
            if not control.stop.is_set():
                placed = plan.placed(control.turn * settings.seeds + seed - settings.seed)
                train_seed(placed, run, seed, control, deadlines.get(seed, math.inf), loggers)
        except BaseException:
            control.stop.set()
            raise

    with contextlib.closing(loggers):
        if plan.threads == 1:  # On the caller's thread, where a user's environment expects to be.
            for seed in settings.seed_range:
                train(seed)
            return
        with ThreadPoolExecutor(plan.threads) as pool:
            futures = [pool.submit(train, seed) for seed in settings.seed_range]
            # Python runs signal handlers on this thread, and only when it wakes.
            while wait(futures, timeout=0.2).not_done:
                pass
    for future in futures:
        future.result()
