"""Progress on standard error: one line that redraws in a terminal or notebook, else plain lines."""

import collections
import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

BARS = "▁▂▃▄▅▆▇█"
CURVE_POINTS = 16
RECENT_EPISODES = 50
REDRAW_SECONDS, LINE_SECONDS = 0.2, 5.0


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe or terminal must not cost the run.
        print(text, end="", file=sys.stderr, flush=True)


def short(number: float) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= 0.9995 * size:
            return f"{number / size:.3g}{unit}"
    return f"{number:.0f}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def curve(values: Sequence[float]) -> str:
    low, span = min(values), (max(values) - min(values)) or 1
    return "".join(BARS[round((value - low) / span * (len(BARS) - 1))] for value in values)


@dataclass
class _Seed:
    recent: collections.deque[float] = field(
        default_factory=lambda: collections.deque(maxlen=RECENT_EPISODES)
    )
    points: dict[int, float] = field(default_factory=dict)  # By place along the budget.

    note: str = ""  # What to show while there are no returns.

    def __str__(self) -> str:
        if not self.recent:
            return self.note or "no episode has ended"
        return f"return {np.mean(self.recent):.4g} {curve(list(self.points.values()))}"


class Progress:
    """Safe to call from every seed's thread."""

    def __init__(self, visible: bool = True) -> None:
        self._visible = visible
        self._redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._lock = threading.RLock()
        self._width = 0  # Of the line that is on show.
        self._budget = 1
        self._steps: dict[int, int] = {}
        self._running: dict[int, _Seed] = {}
        self._started: tuple[float, int] | None = None
        self._next_draw = 0.0

    def expect(self, budget: int, steps: Mapping[int, int]) -> None:
        """Sets each seed's budget and the steps that it has taken before."""
        self._budget, self._steps = budget, dict(steps)

    def say(self, text: str) -> None:
        """A message that is shown even when progress is not."""
        with self._lock:
            self.clear()
            _write(f"{text}\n")

    def show(self, *lines: str) -> None:
        if self._visible and lines:
            self.say("\n".join(lines))

    def clear(self) -> None:
        if self._width:
            _write(f"\r{' ' * self._width}\r")
            self._width = 0

    def begin(self, seed: int, step: int) -> None:
        with self._lock:
            self._steps[seed], self._running[seed] = step, _Seed()
            if not (self._started and any(self._steps.values())):  # Pretraining sets no pace.
                self._started = time.perf_counter(), sum(self._steps.values())

    def advance(self, seed: int, step: int, returns: np.ndarray, note: str = "") -> None:
        with self._lock:
            self._steps[seed], state = step, self._running[seed]
            state.note = note
            state.recent.extend(returns[-RECENT_EPISODES:].tolist())
            if state.recent:
                place = min(step * CURVE_POINTS // self._budget, CURVE_POINTS - 1)
                state.points[place] = sum(state.recent) / len(state.recent)
            if self._visible and (now := time.perf_counter()) >= self._next_draw:
                self._next_draw = now + (REDRAW_SECONDS if self._redraws else LINE_SECONDS)
                self._draw()

    def end(self, seed: int) -> None:
        with self._lock:
            state = self._running.pop(seed)
            tail = f", {short(self._speed())} steps/s, {state}" if state.recent else ""
            self.show(f"seed {seed}: {self._steps[seed]:,} steps{tail}")

    def _speed(self) -> float:
        assert self._started
        since, steps = self._started
        return (sum(self._steps.values()) - steps) / (time.perf_counter() - since)

    def _draw(self) -> None:
        total = self._budget * len(self._steps)
        done = sum(min(step, self._budget) for step in self._steps.values())
        speed, (seed, state) = self._speed(), next(iter(self._running.items()))
        parts = [
            f"{short(done)}/{short(total)} steps",
            f"{short(speed)} steps/s",
            f"{duration((total - done) / speed)} left" if speed else "starting",
            f"seed {seed} {state}" if len(self._steps) > 1 else str(state),
        ]
        line = "  ".join(parts)
        if self._redraws:
            line = line[: shutil.get_terminal_size().columns - 1]
            _write(f"\r{line:<{self._width}}")
            self._width = len(line)
        else:
            self.say(line)
