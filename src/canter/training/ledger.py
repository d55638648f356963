"""Turns chunks' traces into episodes and rows of metrics.

Sums run in float64 and strictly in order, so where chunks happen to end changes no digit.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from canter.spaces import InfoField
from canter.training.loop import FIRST, LAST, Trace


class Episodes(NamedTuple):
    steps: np.ndarray  # The run's real steps when each ended.
    returns: np.ndarray
    lengths: np.ndarray
    info: np.ndarray  # [episodes, fields], NaN where one was never reported.


@dataclass
class Ledger:
    open_returns: list[float]
    open_lengths: list[int]
    step: int = 0
    updates: int = 0
    episodes: int = 0
    seconds: float = 0.0
    # The last row of metrics, and what has been added up since.
    logged_step: int = 0
    logged_episodes: int = 0
    episode_sums: list[float] = field(default_factory=lambda: [0.0, 0.0])
    metric_sums: dict[str, float] = field(default_factory=dict)
    metric_counts: dict[str, float] = field(default_factory=dict)
    evaluated_step: int | None = None
    best_return: float | None = None
    reached: list[float] | None = None  # The budget and the target, if stop_at_return was met.
    open_info: list[list[float | None]] = field(default_factory=list)  # By field and environment.
    info_sums: list[float] = field(default_factory=list)  # Each field's total, then its count.
    pretraining: Any = None  # A ledger of that phase's gradient steps.

    def __post_init__(self) -> None:
        if isinstance(self.pretraining, dict):
            self.pretraining = Ledger(**self.pretraining)

    @classmethod
    def empty(cls, count: int) -> Self:
        return cls([0.0] * count, [0] * count)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def forget(self, environments: np.ndarray) -> None:
        """Drops the open episodes of the marked environments."""
        for index in np.flatnonzero(environments):
            self.open_returns[index], self.open_lengths[index] = 0.0, 0
            for values in self.open_info:
                values[index] = None

    def split(self, trace: Trace, every: int) -> Iterator[Trace]:
        """Cuts a trace after each update that takes the steps past a multiple of `every`."""
        taken = np.cumsum(((trace.flags & FIRST) == 0).sum((1, 2)))
        passed = np.diff((self.step + taken) // every, prepend=self.step // every)
        for start, end in itertools.pairwise([0, *np.flatnonzero(passed[:-1]) + 1, len(taken)]):
            rewards, flags, metrics = (table[start:end] for table in trace[1:4])
            info = None if trace.info is None else trace.info[start:end]
            yield Trace(int(end - start), rewards, flags, metrics, trace.names, info)

    def add(self, trace: Trace, fields: Sequence[InfoField] = ()) -> Episodes:
        rewards, flags = (x.reshape(-1, x.shape[-1]) for x in (trace.rewards, trace.flags))
        info = np.reshape(trace.info if fields else (), (*flags.shape, len(fields)))
        episodes = self._cut(rewards, flags, info, fields)
        known = ~np.isnan(episodes.info)
        rows = np.hstack([np.where(known, episodes.info, 0), known])
        self.info_sums = _add_rows(self.info_sums or [0.0] * rows.shape[1], rows)
        self.updates += len(trace.metrics)
        self.episodes += len(episodes.steps)
        self.episode_sums = _add_rows(self.episode_sums, np.stack(episodes[1:3], axis=1))
        for side, totals in enumerate((self.metric_sums, self.metric_counts)):
            sums = [totals.get(name, 0.0) for name in trace.names]
            sums = _add_rows(sums, trace.metrics[:, side, : len(sums)])
            totals.update(zip(trace.names, sums, strict=True))
        return episodes

    def _cut(
        self, rewards: np.ndarray, flags: np.ndarray, info: np.ndarray, fields: Sequence[InfoField]
    ) -> Episodes:
        ticks, count = rewards.shape
        # A line per environment: its open total, its new rewards, and a mark that closes the line.
        lines = np.zeros((count, ticks + 2))
        lines[:, 0], lines[:, 1:-1] = self.open_returns, rewards.T
        marks = np.ones(lines.shape, bool)
        marks[:, 0], marks[:, 1:-1] = False, flags.T & LAST
        ends = np.flatnonzero(marks)
        spans = np.diff(ends, prepend=-1)
        returns = np.bincount(np.repeat(np.arange(len(ends)), spans), lines.ravel())

        environment, column = np.divmod(ends, ticks + 2)
        ended = column <= ticks
        # A span's steps are its entries less its reset, the line's mark and the open total.
        opens_line = spans > column
        resumed = np.array(self.open_lengths) - (flags[0] & FIRST)
        lengths = np.maximum(spans - 1 - ~ended + opens_line * resumed[environment], 0)
        self.open_returns, self.open_lengths = returns[~ended].tolist(), lengths[~ended].tolist()

        values = np.zeros((len(ends), len(fields)))
        for index, wanted in enumerate(fields):
            lines[:, -1] = np.nan
            lines[:, 0] = np.array(self.open_info[index], float) if self.open_info else np.nan
            lines[:, 1:-1] = np.where(flags & FIRST, np.nan, info[..., index]).T
            values[:, index] = _over_spans(lines.ravel(), ends, spans, wanted.summed)
        self.open_info = np.where(np.isnan(values), None, values)[~ended].T.tolist()  # type: ignore[call-overload]

        rows = ((column - 1) * count + environment)[ended]
        order = np.argsort(rows)
        resets = np.flatnonzero(flags & FIRST)
        steps = self.step + rows[order] + 1 - np.searchsorted(resets, rows[order])
        self.step += flags.size - len(resets)
        return Episodes(steps, *(x[ended][order] for x in (returns, lengths, values)))

    def info_means(self) -> list[float | None]:
        """Each logged field's, over the episodes since the last row."""
        totals, counts = np.reshape(self.info_sums, (2, -1)).tolist()
        return [x / count if count else None for x, count in zip(totals, counts, strict=True)]

    def close_interval(self) -> dict[str, Any]:
        """The means since the last row. Each is None if there was nothing to average."""
        episodes, counts = self.episodes - self.logged_episodes, self.metric_counts
        mean_return, mean_length = (x / episodes if episodes else None for x in self.episode_sums)
        row = {
            "step": self.step,
            "return": mean_return,
            "length": mean_length,
            "episodes": self.episodes,
            "updates": self.updates,
            **{k: x / counts[k] if counts[k] else None for k, x in self.metric_sums.items()},
        }
        self.logged_step, self.logged_episodes = self.step, self.episodes
        self.episode_sums, self.metric_sums, self.metric_counts = [0.0, 0.0], {}, {}
        self.info_sums = []
        return row


def _over_spans(line: np.ndarray, ends: np.ndarray, spans: np.ndarray, summed: bool) -> np.ndarray:
    """The sum, or else the last, of the numbers that are not NaN in each span."""
    known = ~np.isnan(line)
    if summed:
        return np.bincount(np.repeat(np.arange(len(ends)), spans), np.where(known, line, 0))
    latest = np.maximum.accumulate(np.where(known, np.arange(len(line)), -1))[ends]
    return np.where(latest > ends - spans, line[latest], np.nan)


def _add_rows(sums: list[float], rows: np.ndarray) -> list[float]:
    return list(np.cumsum(np.vstack([np.array(sums), rows]), axis=0)[-1].tolist())
