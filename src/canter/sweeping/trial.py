"""Takes one trial from wherever it stands to its end. This is all that a worker does."""

import dataclasses
import os
import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium

from canter import devices
from canter.errors import Interrupted, TrainingError, UsageError, lacks_space
from canter.run import Run
from canter.settings import AUTO
from canter.sweeping import records
from canter.sweeping.design import config_of
from canter.sweeping.records import Trial
from canter.training import directory, launch
from canter.training.control import Control, Stop
from canter.training.gangs import Gangs
from canter.training.logs import read_log
from canter.training.progress import Progress
from canter.training.settings import OF_THE_MACHINE

RUNGS = 4  # Evaluations in a trial that may be pruned.
FEWEST_RIVALS = 4
LOCK_SECONDS = 120  # A worker that was cut off may take a while to notice.


@dataclass(frozen=True)
class Job:
    folder: Path  # The sweep's. It is absolute.
    home: Path  # Where relative paths and the user's modules are looked for.
    trial: Trial
    values: dict[str, Any]  # As `canter.train` takes them.
    rivals: Sequence[Sequence[float]] | None = None  # Others' progress, if it may be pruned.
    registered: Any = None  # Gymnasium's entry for the id, which the user's program may have made.


def _falls_short(progress: Sequence[float], rivals: Sequence[Sequence[float]]) -> bool:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize", pruner=optuna.pruners.MedianPruner(FEWEST_RIVALS)
    )
    for rival in rivals:
        study.add_trial(
            optuna.trial.create_trial(value=0, intermediate_values=dict(enumerate(rival)))
        )
    trial = study.ask()
    for rung, value in enumerate(progress):
        trial.report(value, rung)
    return bool(trial.should_prune())


def _train(job: Job, control: Control) -> Trial:
    config, path, trial = config_of(job.values), job.folder / job.trial.name, job.trial
    if job.rivals is not None and not config.run.eval_every:
        every = max(config.run.steps // RUNGS, 1)
        config = dataclasses.replace(config, run=config.run.replace(eval_every=every))
    evals, pruned = directory.seed_folder(path, config.run.seed) / "evals.csv", threading.Event()

    def judge(seed: int) -> None:
        if seed != config.run.seed or not (job.rivals and evals.exists()):
            return
        log = read_log(evals)
        warmed_up = max(log.get("step", ()), default=0) >= config.run.steps // RUNGS
        if warmed_up and _falls_short(list(map(float, log.get("return", ()))), job.rivals):
            pruned.set()
            control.stop.set()

    control = dataclasses.replace(control, evaluated=judge)
    try:
        if (path / directory.CONFIG).exists():
            own = {name: getattr(config.run, name) for name in OF_THE_MACHINE}
            own = {name: AUTO if value is None else value for name, value in own.items()}
            launch.carry_on(path, config.objects() | own, control)
        else:
            launch.start(config, path, control)
    except Interrupted:
        if not pruned.is_set():
            raise
    run = Run.trained_with(path, config)
    returns = [] if pruned.is_set() else [score.value for score in run.scores(run.seeds)]
    state = records.PRUNED if pruned.is_set() else records.DONE
    progress = list(map(float, read_log(evals).get("return", ()))) if evals.exists() else []
    return dataclasses.replace(trial, state=state, returns=returns, progress=progress, error="")


def run_job(
    job: Job,
    cores: int,
    stop: threading.Event | None = None,
    gangs: Gangs | None = None,
    turn: int = 0,
) -> Trial:
    """The trial's record, which is still `WAITING` if it was interrupted."""
    if not records.is_sweep(job.folder):
        raise UsageError(
            f"A worker cannot see {job.folder}. Put --out on storage that every machine mounts "
            "at the same path."
        )
    if job.home.is_dir() and Path.cwd() != job.home:
        os.chdir(job.home)
    control = Control(Progress(False), stop=Stop(stop), gangs=gangs or Gangs(), turn=turn)
    if job.registered:
        gymnasium.registry[job.registered.id] = job.registered
    try:
        if (path := job.folder / job.trial.name).exists():
            with directory.exclusive(path, LOCK_SECONDS):
                pass
    except UsageError:
        return job.trial
    try:
        with devices.limited_to(cores):
            trial = _train(job, control)
    except KeyboardInterrupt:
        return job.trial
    except (Exception, SystemExit) as error:
        if lacks_space(error):
            raise
        known = isinstance(error, UsageError | TrainingError)
        cause = str(error) if known else "".join(traceback.format_exception(error)).strip()
        trial = dataclasses.replace(job.trial, state=records.FAILED, error=cause)
    records.write_trial(job.folder, trial)
    return trial
