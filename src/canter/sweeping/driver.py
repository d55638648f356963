"""Runs a sweep: what is left of its trials, and then its winners on fresh seeds."""

import contextlib
import dataclasses
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from canter import devices, storage
from canter.errors import Interrupted, TrainingError, UsageError
from canter.imports import import_extra
from canter.sweeping import records
from canter.sweeping.cluster import Cluster
from canter.sweeping.design import (
    Cell,
    Design,
    combined,
    config_of,
    fresh_seeds,
    plain,
)
from canter.sweeping.pools import Pool, Processes, Threads
from canter.sweeping.records import Trial
from canter.sweeping.results import Sweep, cause
from canter.sweeping.search import Study
from canter.sweeping.settings import Machines
from canter.sweeping.survey import Survey
from canter.sweeping.trial import Job
from canter.training import directory
from canter.training.control import stop_on_signals
from canter.training.plan import MAX_BATCH, is_batched
from canter.training.progress import Progress
from canter.training.settings import RunSettings
from canter.training.suitability import device_count


def _part(text: str) -> slice:
    if not text:
        return slice(None)
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(
            f"part (--part) takes a number from 1 and a count, such as 3/10, not {text!r}."
        )
    return slice(int(match[1]) - 1, None, int(match[2]))


def _pool(
    machines: Machines,
    run: RunSettings,
    survey: Survey,
    most: int,
    in_program: bool,
    stop: threading.Event,
) -> Pool:
    """Environments that step in Python need processes, and only one can hold an accelerator."""
    if machines.ray:
        return Cluster(machines, stop)
    if survey.on_host and in_program and not survey.same_in_workers:
        return Threads(1, devices.core_count(), stop)
    cores, on_cpu = devices.core_count(), devices.on_cpu()
    batched = is_batched(run, survey.on_host, survey.state_bytes, run.seeds * most)
    usual = max(MAX_BATCH // run.seeds, 1) if batched else max(cores * on_cpu, device_count(run))
    size = min(machines.workers or usual, most, usual if batched else most)
    return (Processes if survey.on_host and on_cpu else Threads)(size, max(cores // size, 1), stop)


def _cell_of(trial: Trial, cells: Mapping[str, Cell]) -> Cell:
    name = re.sub(r"(^|,)trial(-\d+)?$", "", trial.name)
    if name.lower() not in cells:
        raise UsageError(
            f"This sweep has run {name}, which the grid no longer has. A grid can only grow. Put "
            "the value back, or choose another --out."
        )
    return cells[name.lower()]


class _Driver:
    def __init__(
        self,
        design: Design,
        folder: Path,
        machines: Machines,
        pool: Pool,
        progress: Progress,
        total: int,
    ) -> None:
        self._design, self._folder, self._machines = design, folder, machines
        self._pool, self._progress, self._total, self._ended = pool, progress, total, 0

    def _job(self, trial: Trial, choices: dict[str, Any], rivals: Any = None) -> Job:
        values = combined(self._design.fixed, choices)
        name = values["env"] if isinstance(values["env"], str) else ""
        return Job(
            self._folder.absolute(), Path.cwd(), trial, values, rivals, gymnasium.registry.get(name)
        )

    def _complete(self, jobs: Iterable[Job]) -> None:
        """Runs those that have not ended."""

        def open_ones() -> Iterator[Job]:
            for job in jobs:
                again = job.trial.state == records.FAILED and self._machines.retry_failed
                if again or job.trial.state == records.WAITING:
                    yield dataclasses.replace(
                        job, trial=dataclasses.replace(job.trial, state=records.WAITING)
                    )
                else:
                    self._ended += 1

        for trial in self._pool.run(open_ones()):
            self._ended += 1
            what = trial.state if trial.score is None else f"return {trial.score:.5g}"
            count = "" if trial.is_winner else f"[{self._ended}/{self._total}] "
            self._progress.show(
                f"{count}{trial.name}: {what}{f' ({cause(trial)})' * bool(trial.error)}"
            )
        if self._pool.stop.is_set():
            raise Interrupted("Interrupted and saved. The same command continues the sweep.")

    def _recorded(self, name: str, choices: dict[str, Any], task: str) -> Trial:
        return records.read_trial(self._folder, name) or Trial(name, plain(choices), task=task)

    def grid(self, cells: list[Cell]) -> None:
        self._complete(
            self._job(self._recorded(x.name or "trial", x.choices, x.task), x.choices)
            for x in cells
        )

    def search(self, cells: list[Cell], seed: int) -> None:
        settings = self._design.search
        assert settings
        studies = [Study(cell, self._folder, seed, not self._design.space) for cell in cells]
        for start in range(0, settings.trials, settings.round_size):
            numbers = range(start, min(start + settings.round_size, settings.trials))
            asked = [(study, trial) for study in studies for trial in study.ask(numbers)]
            self._complete(
                self._job(
                    trial, study.cell.chosen(trial.drawn), study.rivals if settings.prune else None
                )
                for study, trial in asked
            )
            for study, trial in asked:
                study.tell(self._recorded(trial.name, {}, trial.task))

    def crown(self, cells: Mapping[str, Cell], run: RunSettings) -> None:
        """A trial wins partly by luck, so its own score flatters it."""
        jobs, sweep = [], Sweep(self._folder)
        if len(sweep.best) > 1:  # It may date from when there was one task.
            (self._folder / "best.toml").unlink(missing_ok=True)
        for task, best in sweep.best.items():
            config = (self._folder / best.name / directory.CONFIG).read_bytes()
            storage.write_whole(sweep.config_of(task), config)
            choices = _cell_of(best, cells).chosen(best.drawn)
            trial = self._recorded(f"{records.WINNERS}/{best.name}", best.settings, task)
            jobs.append(self._job(trial, choices | fresh_seeds(run)))
        self._complete(jobs)


def run_sweep(
    design: Design, folder: Path, machines: Machines, progress: Progress, in_program: bool
) -> Sweep:
    """`in_program` says that the user's own code ran first, and may have changed its modules."""
    part, identity = _part(machines.part), design.identity()
    if design.search:
        import_extra("optuna", "sweep", "A search")
    if not machines.part:
        records.check_folder(folder, identity)
    survey, search = Survey(design), design.search
    cells = list(survey.cells.values())
    mine = cells[part]
    for trial in Sweep(folder).trials if records.is_sweep(folder) else ():
        _cell_of(trial, survey.cells)
    run = config_of(combined(design.fixed, cells[0].choices)).run
    total = len(mine) * (search.trials if search else 1)
    most = max(len(mine) * (min(search.round_size, search.trials) if search else 1), 1)
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(
            contextlib.closing(_pool(machines, run, survey, most, in_program, stop))
        )
        records.claim_folder(folder, identity)
        if not machines.part:
            stack.enter_context(directory.exclusive(folder))
        stack.enter_context(stop_on_signals(stop))
        where = f"on Ray ({machines.ray})" if machines.ray else f"{pool.size} at a time"
        progress.show(
            f"Trials: {total:,}. Seeds for each: {run.seeds}. They run {where}, in {folder}"
        )
        driver = _Driver(design, folder, machines, pool, progress, total)
        if search:
            driver.search(mine, run.seed)
        else:
            driver.grid(mine)
        if machines.part:
            return Sweep(folder)
        driver.crown(survey.cells, run)
    sweep = Sweep(folder)
    storage.write_whole(folder / "ranking.csv", sweep.csv().encode())
    if not sweep.best:
        raise TrainingError(
            f"Every trial failed. In {sweep.trials[0].name}: {sweep.trials[0].error}"
        )
    return sweep
