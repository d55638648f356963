"""Asks Optuna for trials, a round at a time.

A round depends only on the records of the rounds before it. So a search comes out the same on any
number of workers, and after any interruption.
"""

from pathlib import Path
from typing import Any

from canter.imports import import_extra
from canter.sweeping import records
from canter.sweeping.design import Cell, plain
from canter.sweeping.records import Trial

RANDOM_TRIALS = 8
MOST_RIVALS = 50


class Study:
    def __init__(self, cell: Cell, folder: Path, seed: int, with_defaults: bool) -> None:
        """`with_defaults` makes the first trial leave the searched settings alone, to be beaten."""
        self._first = int(with_defaults)
        self._optuna = optuna = import_extra("optuna", "sweep", "A search")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.cell, self._folder, self._seed = cell, folder, seed
        self._study = optuna.create_study(direction="maximize")
        self._distributions = {name: self._distribution(x) for name, x in cell.space.items()}
        self.rivals: list[list[float]] = []  # The progress of the latest trials that finished.

    def _distribution(self, options: Any) -> Any:
        kinds = self._optuna.distributions
        if isinstance(options, list):
            return kinds.CategoricalDistribution(range(len(options)))
        whole = isinstance(options["low"], int) and isinstance(options["high"], int)
        return (kinds.IntDistribution if whole else kinds.FloatDistribution)(**options)

    def ask(self, numbers: range) -> list[Trial]:
        samplers, trials = self._optuna.samplers, []
        for number in numbers:
            name = ",".join(filter(None, [self.cell.name, f"trial-{number:03}"]))
            if not (trial := records.read_trial(self._folder, name)):
                seed = (self._seed * 100_003 + number) % 2**32
                self._study.sampler = samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
                asked = self._study.ask(self._distributions if number >= self._first else {})
                drawn = {key: self._rounded(key, x) for key, x in asked.params.items()}
                self._study.tell(asked, state=self._optuna.trial.TrialState.FAIL)
                trial = Trial(
                    name, plain(self.cell.chosen(drawn)), task=self.cell.task, drawn=drawn
                )
                records.write_trial(self._folder, trial)
            trials.append(trial)
        return trials

    def _rounded(self, name: str, value: Any) -> Any:
        """To digits that a person can read and type."""
        if not isinstance(value, float):
            return value
        options = self.cell.space[name]
        return min(max(float(f"{value:.4g}"), options["low"]), options["high"])

    def tell(self, trial: Trial) -> None:
        """A failed trial counts as one that was pruned at once, so that its like is avoided."""
        states = self._optuna.trial.TrialState
        self._study.add_trial(
            self._optuna.trial.create_trial(
                state=states.COMPLETE if trial.state == records.DONE else states.PRUNED,
                value=trial.score,
                params=trial.drawn,
                distributions={name: self._distributions[name] for name in trial.drawn},
                intermediate_values=dict(enumerate(trial.progress)),
            )
        )
        if trial.state == records.DONE:
            self.rivals = [*self.rivals, trial.progress][-MOST_RIVALS:]
