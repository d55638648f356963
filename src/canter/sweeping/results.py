"""What a sweep has found, read from its records."""

import collections
from pathlib import Path
from typing import Any

from canter.errors import UsageError
from canter.settings import show
from canter.sweeping import records
from canter.sweeping.design import folder_name
from canter.sweeping.records import Trial
from canter.training.logs import csv_line

LEADING = 50


def cause(trial: Trial) -> str:
    """The last line of its error."""
    return trial.error.rpartition("\n")[2]


def describe(trial: Trial) -> str:
    return ", ".join(f"{name} = {show(x)}" for name, x in trial.settings.items()) or "the defaults"


class Sweep:
    """`trials` holds the best first. A task is an environment, with its arguments and wrappers."""

    def __init__(self, path: Path) -> None:
        if not records.is_sweep(path):
            raise UsageError(
                f"{path} is not a sweep: it has no {records.DESIGN}. Give the folder of --out."
            )
        found = records.read_trials(path)
        self.path, self._again = path, {x.name: x for x in found if x.is_winner}
        self.trials = sorted((x for x in found if not x.is_winner), key=self._rank)
        self.best: dict[str, Trial] = {}  # By task.
        for trial in self.trials:
            if trial.state == records.DONE:
                self.best.setdefault(trial.task, trial)

    @staticmethod
    def _rank(trial: Trial) -> Any:
        """Of equal scores, such as a task's highest, the one that learned sooner wins."""
        return (
            trial.score is None,
            trial.task,
            -(trial.score or 0),
            -sum(trial.progress),
        )

    def retried(self, task: str) -> Trial | None:
        """The task's best trial on fresh seeds, once that has run."""
        return self._again.get(f"{records.WINNERS}/{self.best[task].name}")

    def config_of(self, task: str) -> Path:
        """The winner's settings, for `canter train --config`."""
        alone = len({trial.task for trial in self.trials if trial.task}) == 1
        return self.path / ("best.toml" if alone else f"best-{folder_name({'env': task})[4:]}.toml")

    @property
    def winners(self) -> list[dict[str, Any]]:
        rows = []
        for task, trial in self.best.items():
            again = self.retried(task)
            row: dict[str, Any] = {
                "task": task,
                "trial": trial.name,
                "settings": trial.settings,
                "score": trial.score,
            }
            row |= {
                "fresh_score": again and again.score,
                "fresh_returns": again.returns if again else [],
            }
            rows.append(row | {"config": str(self.config_of(task))})
        return rows

    def leading_runs(self) -> list[Path]:
        """The folders of each task's best trials."""
        done = [[x for x in self.trials if x.task == task and x.returns] for task in self.best]
        paths = (self.path / trial.name for trials in done for trial in trials[:LEADING])
        return [path for path in paths if path.is_dir()]

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """A header, and a row for each trial."""
        names = list(dict.fromkeys(name for trial in self.trials for name in trial.settings))

        def cell(value: Any) -> Any:
            return (
                value
                if type(value) in (int, float)
                else "default"
                if value is None
                else show(value)
            )

        rows = [
            [x.name, x.score, x.state, *(cell(x.settings.get(name)) for name in names), cause(x)]
            for x in self.trials
        ]
        return ["trial", "score", "state", *names, "error"], rows

    def csv(self) -> str:
        header, rows = self.table()
        return "".join(map(csv_line, [header, *rows]))

    def summary(self) -> list[str]:
        counts = collections.Counter(trial.state for trial in self.trials)
        lines = [
            f"{len(self.trials):,} trials: {', '.join(f'{n:,} {x}' for x, n in counts.items())}."
        ]
        for task, trial in self.best.items():
            line = f"Best on {task}: {trial.name} ({describe(trial)})"
            line += f", with a return of {trial.score:.5g}"
            if again := self.retried(task):
                fresh = (
                    f"{again.score:.5g} on {len(again.returns)} fresh seeds"
                    if again.returns
                    else f"a failure on fresh seeds ({cause(again)})"
                )
                line += f", and {fresh}. To train it: canter train --config {self.config_of(task)}"
            lines.append(line)
        return lines

    def __str__(self) -> str:
        return "\n".join(self.summary())

    def __fspath__(self) -> str:
        return str(self.path)
