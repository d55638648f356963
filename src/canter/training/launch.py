"""Starts a run or continues one."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.envs.environment import open_environment
from canter.errors import Interrupted, UsageError
from canter.training import directory
from canter.training.checkpoint import read_checkpoint
from canter.training.config import Config, read_toml
from canter.training.plan import headline, make_plan
from canter.training.progress import Progress
from canter.training.seed import Callback
from canter.training.seeds import stop_on_signals, train_seeds


def start(
    config: Config, out: Path | None, progress: Progress, callback: Callback | None
) -> tuple[Path, Config]:
    if out:
        directory.check_unused(out)
    return _train(config, out, None, progress, callback)


def carry_on(
    run: Path, changes: Mapping[str, Any], progress: Progress, callback: Callback | None
) -> tuple[Path, Config]:
    directory.check_is_run(run)
    with directory.exclusive(run):
        if changes.get("preset"):
            raise UsageError("A run cannot change its preset. Name the settings to change.")
        stored = read_toml(run / directory.CONFIG)
        config = Config.merge(stored, changes)
        notes = dict.fromkeys(config.changes_since(stored))
        steps = {}
        for seed in config.run.seed_range:
            if saved := read_checkpoint(directory.seed_folder(run, seed), progress.say):
                # The file may have been edited, so what counts is what the seed was trained with.
                notes |= dict.fromkeys(config.changes_since(saved.config))
                steps[seed] = taken = saved.ledger["step"]
                if config.run.steps < min(taken, saved.config["steps"]):
                    raise UsageError(
                        f"--steps is the new total, and this run has already taken {taken:,}. "
                        f"For {config.run.steps:,} more, use --steps {taken + config.run.steps}."
                    )
        progress.show(*notes)
        return _train(config, run, steps, progress, callback)


def _train(
    config: Config,
    run: Path | None,
    steps_taken: Mapping[int, int] | None,
    progress: Progress,
    callback: Callback | None,
) -> tuple[Path, Config]:
    """`steps_taken` is None for a new run. Nothing is written until the settings have compiled."""
    with stop_on_signals() as stop, contextlib.ExitStack() as held:
        held.callback(progress.clear)
        environment = open_environment(config.source, config.run.observation_keys)
        config = config.resolve(environment)
        progress.show(headline(config))
        plan = make_plan(config, environment)
        run = run or directory.fresh_path(config.values()["algorithm"], config.source.name)
        if steps_taken is None:
            held.enter_context(directory.exclusive(run))
            directory.check_unused(run)
        config.write(run / directory.CONFIG)
        progress.show(*plan.describe(), f"  {'run':<12} {run}")
        progress.expect(
            config.run.steps, dict.fromkeys(config.run.seed_range, 0) | {**(steps_taken or {})}
        )
        train_seeds(plan, run, progress, stop, callback)
        if stop.is_set():
            raise Interrupted(f"Interrupted and saved. Continue with: canter resume {run}")
    return run, config
