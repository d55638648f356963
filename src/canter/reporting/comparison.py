"""Sorts runs by task, gives each seed a score, and finds what sets the runs apart."""

import collections
import contextlib
import functools
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter.envs.source import FLAGS
from canter.errors import UsageError
from canter.reporting import statistics
from canter.reporting.runs import RunLog
from canter.settings import AUTO, flag, show
from canter.training.config import ENV_KEYS
from canter.training.directory import CONFIG
from canter.training.final_scores import Score
from canter.training.settings import OF_THE_MACHINE, RunSettings

MEASURES = {
    "evaluation": "the final policy's mean return in evaluation",
    "training": "the mean return in the last tenth of training so far",
    "normalized": "scaled for each task, from 0 for its worst seed to 1 for its best",
}
_INCIDENTAL = {"seed", "seeds", "log_every", *OF_THE_MACHINE}


@dataclass(frozen=True)
class Entrant:
    label: str
    scores: np.ndarray  # [seeds, tasks]
    measure: str
    run: RunLog | None = None  # None for one that spans tasks.
    by_seed: Mapping[int, Score] | None = None

    @functools.cached_property
    def estimates(self) -> dict[str, statistics.Estimate]:
        aggregates = statistics.AGGREGATES.items() if self.scores.size else ()
        return {name: statistics.estimate(self.scores, f) for name, f in aggregates}

    @property
    def info(self) -> dict[str, float]:
        values: dict[str, list[float]] = collections.defaultdict(list)
        for score in (self.by_seed or {}).values():
            for name, value in score.info.items():
                values[name] += [] if value is None else [value]
        return {name: float(np.mean(x)) for name, x in values.items() if x}


@dataclass(frozen=True)
class Task:
    name: str
    entrants: list[Entrant]  # The best first.


def task_name(config: Mapping[str, Any]) -> str:
    parts = [*config.get("env_args", ()), *config.get("wrappers", ())]
    parts += [f"reward from {field}"] if (field := config.get("reward_from")) else []
    return f"{config.get('env')}" + (f" ({', '.join(parts)})" if parts else "")


def _labels(runs: Sequence[RunLog]) -> list[str]:
    """As much of each path as tells them apart."""
    paths = [run.path.resolve() for run in runs]
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    return [str(path.relative_to(os.path.commonpath([p.parent for p in paths]))) for path in paths]


def _evaluated(run: RunLog) -> dict[int, Score]:
    seeds = [seed.seed for seed in run.seeds]
    return dict(zip(seeds, run.evaluate(seeds), strict=True))


def _scores(runs: Sequence[RunLog], wanted: str) -> list[tuple[str, dict[int, Score]]]:
    """All runs of a task get the same measure, unless one has no episodes to go by."""
    if wanted == "evaluation":
        return [(wanted, _evaluated(run)) for run in runs]
    if wanted == AUTO and all(seed.policy_is_current for run in runs for seed in run.seeds):
        with contextlib.suppress(UsageError):
            return _scores(runs, "evaluation")
    result = []
    for run in runs:
        found = {s.seed: Score(s.last.mean, s.last.info) for s in run.seeds if s.last}
        result.append(("training", found))
        if not found and wanted == AUTO and all(seed.policy_is_current for seed in run.seeds):
            with contextlib.suppress(UsageError):
                result[-1] = "evaluation", _evaluated(run)
    return result


def _ranked(entrants: Sequence[Entrant]) -> list[Entrant]:
    return sorted(entrants, key=lambda x: -x.estimates["iqm"].value if x.estimates else np.inf)


def differences(runs: Sequence[RunLog]) -> list[str]:
    """The settings that have several values among the runs that have them at all."""
    names = dict.fromkeys(name for run in runs for name in run.config)
    return [k for k in names if len({show(run.config[k]) for run in runs if k in run.config}) > 1]


def _across(tasks: Sequence[Task]) -> list[Entrant]:
    """The methods that ran once on every task, with as many seeds on each."""
    methods: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    for task in tasks:
        scored = [(x.run, x.scores) for x in task.entrants if x.run and x.scores.size]
        every = np.concatenate([scores for _, scores in scored] or [np.zeros((1, 1))])
        own = collections.defaultdict(list)
        for run, scores in scored:
            algorithm = run.config.get("algorithm")
            kin = [other for other, _ in scored if other.config.get("algorithm") == algorithm]
            marks = [
                f"{k}={show(run.config[k])}"
                for k in differences(kin)
                if k not in _INCIDENTAL and k in run.config
            ]
            own[" ".join([str(algorithm), *marks])].append(
                (scores - every.min()) / (np.ptp(every) or 1)
            )
        for method, found in own.items():
            methods[method] += found if len(found) == 1 else []
    whole = {
        k: x for k, x in methods.items() if len(x) == len(tasks) and len(set(map(len, x))) == 1
    }
    return _ranked([Entrant(method, np.hstack(x), "normalized") for method, x in whole.items()])


def compare(runs: Sequence[RunLog], measure: str) -> list[Task]:
    """A task for each environment and, where several methods ran on all of them, one for all."""
    groups = collections.defaultdict(list)
    for label, run in zip(_labels(runs), runs, strict=True):
        groups[task_name(run.config)].append((label, run))
    tasks = []
    for name, members in groups.items():
        scored = zip(members, _scores([run for _, run in members], measure), strict=True)
        entrants = [
            Entrant(label, np.array([x.value for x in found.values()])[:, None], used, run, found)
            for (label, run), (used, found) in scored
        ]
        tasks.append(Task(name, _ranked(entrants)))
    overall = _across(tasks) if len(tasks) > 1 else []
    return [Task(f"All {len(tasks)} tasks", overall), *tasks] if len(overall) > 1 else tasks


def command(run: RunLog) -> str:
    """What repeats the run."""
    config = run.config
    if run.kind is None or config.get("init"):  # Its defaults would be those of `init`.
        return shlex.join(["canter", "train", "--config", str(run.path / CONFIG)])
    words = ["canter", "train", str(config.get("algorithm")), str(config.get("env"))]
    for key in ENV_KEYS[1:]:
        values = config.get(key) or []
        for value in [values] if isinstance(values, str) else values:
            words += [FLAGS.get(key, flag(key)), value]
    for name, field in (RunSettings.fields() | run.kind.fields()).items():
        default = run.kind.run_defaults.get(name, field.default)
        if name not in config or (value := field.convert(config[name])) == field.convert(default):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), *map(show, value if isinstance(value, tuple) else [value])]
    note = "  # Parts were given in Python." * ("from_python" in config)
    return shlex.join(words) + note


def table(tasks: Sequence[Task]) -> list[dict[str, Any]]:
    """A row for each run, and for each method across tasks."""
    rows = []
    for task in tasks:
        for x in task.entrants:
            row: dict[str, Any] = {"task": task.name, "run": x.label, "measure": x.measure}
            row |= {"algorithm": x.run and x.run.config.get("algorithm"), "seeds": len(x.scores)}
            row["steps"] = x.run and max((seed.step for seed in x.run.seeds), default=0)
            for name in statistics.AGGREGATES:
                found = x.estimates.get(name, (None,) * 3)
                row |= zip((name, f"{name}_low", f"{name}_high"), found, strict=True)
            scores = x.scores[:, 0] if x.run else x.scores
            rows.append(row | {"scores": scores.tolist(), "info": x.info})
    return rows
