"""What a report reads of a run: a few hundred numbers per seed, however long its logs are."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter import storage
from canter.agents.algorithm import Algorithm
from canter.errors import UsageError
from canter.policy import files
from canter.training import directory
from canter.training.final_scores import Score
from canter.training.logs import read_blocks, read_log

POINTS = 100
FEWEST_EPISODES = 5  # For each point, unless that would leave under ten.
Columns = dict[str, np.ndarray]
_NOT_INFO = ("step", "return", "length", "human_normalized")


class Stretch(NamedTuple):
    """The episodes of a tenth of training."""

    episodes: int
    mean: float
    variance: float
    info: dict[str, float | None]


@dataclass(frozen=True)
class SeedLog:
    seed: int
    step: int  # The latest in any log.
    logs: Mapping[str, Columns]  # `episodes` holds means over equal spans of steps.
    first: Stretch | None
    last: Stretch | None
    policy_is_current: bool

    def seconds_at(self, steps: np.ndarray) -> np.ndarray:
        """Beyond the last row of the timing log, its pace is taken to hold."""
        timing = self.logs["timing"]
        if not len(timing.get("step", ())):
            return np.full(np.shape(steps), np.nan)
        x, y = (np.append(0, timing[name]) for name in ("step", "seconds"))
        return np.interp(steps, x, y) * np.maximum(steps / x[-1], 1)


@dataclass(frozen=True)
class RunLog:
    path: Path
    config: Mapping[str, Any]
    kind: type[Algorithm] | None  # None if it is the user's own, and cannot be imported.
    seeds: list[SeedLog]  # Those that have begun.
    # These play the environment, and raise `UsageError` if it cannot be made.
    evaluate: Callable[[list[int]], list[Score]]
    draw_predictions: Callable[[], Any]

    @property
    def is_offline(self) -> bool:
        if self.kind is None:
            return False
        settings = {k: x for k, x in self.config.items() if k in self.kind.fields()}
        return self.kind(**settings).offline

    @property
    def info_fields(self) -> list[str]:
        names = (name for seed in self.seeds for name in seed.logs["episodes"])
        return [name for name in dict.fromkeys(names) if name not in _NOT_INFO]


def _last_step(path: Path) -> int:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 2**13, 0))
        cell = [b"", *file.read().split(b"\n")][-2].partition(b",")[0]
    return int(cell) if cell.isdigit() else 0


def _episodes(path: Path) -> tuple[Columns, Stretch | None, Stretch | None]:
    end = max(_last_step(path), 1)
    sums: dict[Any, Any] = {}  # By column. Under None are the squares of the returns.
    counts: dict[Any, Any] = {}
    for columns, _ in read_blocks(path):
        if "step" not in columns or "return" not in columns:
            return {}, None, None
        bins = np.clip((columns["step"] - 1) * POINTS // end, 0, POINTS - 1).astype(int)
        for name, values in (*columns.items(), (None, columns["return"] ** 2)):
            known = np.isfinite(values)
            sums[name] = sums.get(name, 0) + np.bincount(bins[known], values[known], POINTS)
            counts[name] = counts.get(name, 0) + np.bincount(bins[known], minlength=POINTS)
    if not len(used := np.flatnonzero(counts["return"])):
        return {name: np.zeros(0) for name in columns}, None, None

    def means(width: int) -> dict[Any, np.ndarray]:
        total, count = (
            {k: x.reshape(-1, width).sum(1) for k, x in t.items()} for t in (sums, counts)
        )
        with np.errstate(invalid="ignore"):
            return {name: (total[name] / count[name])[count["return"] > 0] for name in total}

    def stretch(place: int, tenth: Any) -> Stretch:
        found = {name: float(values[place]) for name, values in means(POINTS // 10).items()}
        info = {k: None if np.isnan(x) else x for k, x in found.items() if k and k not in _NOT_INFO}
        count = int(counts["return"].reshape(10, -1)[tenth].sum())
        return Stretch(count, found["return"], max(found[None] - found["return"] ** 2, 0), info)

    total = counts["return"].sum()
    width = next((w for w in (1, 2, 4, 5) if total * w >= FEWEST_EPISODES * POINTS), 10)
    curve = {name: values for name, values in means(width).items() if name is not None}
    return curve, stretch(0, used[0] * 10 // POINTS), stretch(-1, used[-1] * 10 // POINTS)


def _thinned(columns: Columns) -> Columns:
    count = len(columns.get("step", ()))
    kept = np.unique(np.linspace(0, count - 1, min(count, 2 * POINTS)).astype(int))
    return {name: values[kept] for name, values in columns.items()}


def read_seed(run: Path, seed: int) -> SeedLog | None:
    folder = directory.seed_folder(run, seed)
    if not (folder / "episodes.csv").exists():
        return None
    curve, first, last = _episodes(folder / "episodes.csv")
    paths = {name: folder / f"{name}.csv" for name in ("metrics", "evals", "timing", "pretraining")}
    logs = {name: _thinned(read_log(x)) if x.exists() else {} for name, x in paths.items()}
    step = int(max([_last_step(folder / "episodes.csv"), *logs["metrics"].get("step", ())]))
    current = False
    with contextlib.suppress(UsageError):
        header = storage.read(folder / directory.POLICY, "policy", files.FORMAT_VERSION, False)[0]
        current = header["origin"]["step"] >= max(step, 1)
    return SeedLog(seed, step, {"episodes": curve, **logs}, first, last, current)
