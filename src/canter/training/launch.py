"""Starts a run or continues one."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from canter.demos.loading import fingerprint
from canter.envs.environment import open_environment
from canter.envs.info import parse_fields
from canter.errors import Interrupted, UsageError
from canter.spaces import EnvSpec
from canter.training import directory
from canter.training.checkpoint import read_summary
from canter.training.config import Config, read_toml
from canter.training.control import Control, stop_on_signals
from canter.training.loggers import check_installed
from canter.training.plan import DEMOS_HASH, Plan, make_plan
from canter.training.seeds import train_seeds
from canter.training.summary import describe, headline
from canter.training.warm_start import WarmStart


def start(config: Config, out: Path | None, control: Control) -> tuple[Path, Config]:
    if out:
        directory.check_unused(out)
    with stop_on_signals(control.stop):
        plan = _prepare(config, control, None, True)
        run = out or directory.fresh_path(config.values()["algorithm"], config.source.name)
        with directory.claim(run):
            _train(plan, run, {}, control)
    return run, plan.config


def carry_on(run: Path, changes: Mapping[str, Any], control: Control) -> tuple[Path, Config]:
    progress = control.progress
    directory.check_is_run(run)
    with directory.exclusive(run):
        if changes.get("preset"):
            raise UsageError("A run cannot change its preset. Name the settings to change.")
        stored = read_toml(run / directory.CONFIG)
        config = Config.merge(stored, changes)
        notes = dict.fromkeys(config.changes_since(stored))
        if directory.seed_folder(run, config.run.seed_range.stop).exists():
            raise UsageError(
                f"--seeds cannot fall to {config.run.seeds}, because more than that have begun."
                " Leave it out."
            )
        steps, trained = {}, None
        for seed in config.run.seed_range:
            if saved := read_summary(directory.seed_folder(run, seed), progress.say):
                # The file may have been edited, so what counts is what the seed was trained with.
                notes |= dict.fromkeys(config.changes_since(saved["config"]))
                steps[seed] = taken = saved["ledger"]["step"]
                trained = saved
                if config.run.steps < min(taken, saved["config"]["steps"]):
                    raise UsageError(
                        f"--steps is the new total, and this run has already taken {taken:,}. "
                        f"For {config.run.steps:,} more, use --steps {taken + config.run.steps}."
                    )
        progress.show(*notes)
        with stop_on_signals(control.stop):
            plan = _prepare(config, control, trained, len(steps) < config.run.seeds)
            _train(plan, run, steps, control)
    return run, plan.config


def _prepare(
    config: Config, control: Control, saved: Mapping[str, Any] | None, begins: bool
) -> Plan:
    """Checks and compiles everything, and writes nothing.

    `saved` is a checkpoint's header, and `begins` says that some seed has none.
    """
    check_installed(config.run.loggers)
    trained_on = EnvSpec.from_json(saved["spec"]) if saved else None
    environment = open_environment(config.source, config.run.observation_keys)
    if config.run.end_on_life_loss:
        environment.end_at_lost_lives()
    if trained_on and trained_on != environment.spec:
        reason = trained_on.difference(environment.spec) or "its spaces or masks differ"
        raise UsageError(f"This run does not fit the environment: {reason}. Use the original.")
    environment.log(parse_fields(config.run.log_info, rare=saved is not None))
    config, demos = config.resolve(environment).with_demos(environment)
    if saved and saved["config"].get(DEMOS_HASH) != (demos and fingerprint(demos)):
        raise UsageError(
            "These are not the demonstrations that the run began with. Name those with --demos, "
            "and leave --demo-ratio at 0 or above it as it was, or start a new run."
        )
    start = WarmStart(config, environment.spec) if begins and config.run.init else None
    control.progress.show(headline(config))
    return dataclasses.replace(make_plan(config, environment, demos, control.gangs), start=start)


def _train(plan: Plan, run: Path, steps_taken: Mapping[int, int], control: Control) -> None:
    settings, progress = plan.config.run, control.progress
    plan.config.write(run / directory.CONFIG)
    progress.show(*describe(plan), f"  {'run':<12} {run}")
    progress.expect(
        settings.steps, {seed: steps_taken.get(seed, 0) for seed in settings.seed_range}
    )
    try:
        train_seeds(plan, run, steps_taken, control)
    finally:
        progress.clear()
    if control.stop.is_set():
        raise Interrupted(f"Interrupted and saved. Continue with: canter resume {run}")
