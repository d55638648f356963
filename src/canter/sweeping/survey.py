"""Checks every combination of a sweep before any runs, and notes what running them will take."""

import itertools
from collections.abc import Mapping
from typing import Any

from canter.envs.environment import Environment, GymnasiumEnvironment, open_environment
from canter.envs.info import parse_fields
from canter.errors import UsageError
from canter.settings import show
from canter.sweeping.design import Cell, Design, combined, config_of, folder_name, plain
from canter.training.config import Config
from canter.training.loggers import check_installed
from canter.training.program import state_bytes
from canter.training.settings import RunSettings
from canter.training.suitability import build_agent, device_count
from canter.training.warm_start import WarmStart

MOST_TRACED = 8  # Tracing a network takes a moment, and a grid may have thousands.


class Survey:
    """Each environment is made, and each set of demonstrations is read, only once."""

    def __init__(self, design: Design) -> None:
        self._design, self._done = design, set[str]()
        self._environments: dict[str, Environment] = {}
        self._sizes: dict[str, int] = {}
        self.on_host = False  # Whether any environment steps in Python.
        self.cells: dict[str, Cell] = {}
        for values in itertools.product(*design.grid.values()):
            cell = self._cell(dict(zip(design.grid, values, strict=True)))
            if self.cells.setdefault(cell.name.lower(), cell) is not cell:
                raise UsageError(
                    f"The grid has {cell.name} twice. Remove one, or name your functions apart."
                )

    @property
    def state_bytes(self) -> int:
        """One seed's, in the largest of the networks that were traced."""
        return max(self._sizes.values())

    @property
    def same_in_workers(self) -> bool:
        """Another process would miss what the user's program has changed in this one."""
        environments = self._environments.values()
        return all(x.same_in_a_worker for x in environments if isinstance(x, GymnasiumEnvironment))

    def _cell(self, choices: dict[str, Any]) -> Cell:
        config = self._checked(choices)
        space = self._design.space_of(config.algorithm)
        for name, options in space.items():
            for value in (
                options if isinstance(options, list) else (options["low"], options["high"])
            ):
                self._checked(choices | {name: value})
        fields = RunSettings.fields() | config.algorithm.fields()
        typed = {
            k: fields[k].convert(x) for k, x in choices.items() if k in fields.keys() - {"encoder"}
        }
        return Cell(folder_name(choices | typed), str(config.source), choices | typed, space)

    def _checked(self, choices: Mapping[str, Any]) -> Config:
        try:
            self._check(config := config_of(combined(self._design.fixed, choices)))
        except UsageError as error:
            where = ", ".join(f"{name} = {show(plain(x))}" for name, x in choices.items())
            raise UsageError(f"With {where}: {error}" if where else str(error)) from None
        return config

    def _is_new(self, *facts: Any) -> bool:
        count = len(self._done)
        self._done.add(repr(facts))
        return len(self._done) > count

    def _check(self, config: Config) -> None:
        run = config.run
        check_installed(run.loggers)
        device_count(run)
        key = repr((config.source, run.observation_keys, run.log_info, run.end_on_life_loss))
        if not (environment := self._environments.get(key)):
            environment = open_environment(config.source, run.observation_keys)
            environment.log(parse_fields(run.log_info))
            if run.end_on_life_loss:
                environment.end_at_lost_lives()
            self._environments[key] = environment
        if run.env_workers and self._is_new("workers", key):
            environment.choose_workers(run.env_workers, 1, 1, 1)
        config = config.resolve(environment)
        algorithm, (agent, stepper) = config.algorithm, build_agent(config, environment)
        self.on_host |= stepper.on_host
        if self._is_new("demos", key, getattr(algorithm, "demos", ""), algorithm.demo_needs):
            config.with_demos(environment)
        fixed = [x for name, x in algorithm.values().items() if not algorithm.fields()[name].traced]
        if run.init and self._is_new("init", key, run.init, fixed):
            WarmStart(config, environment.spec)
        if len(self._sizes) < MOST_TRACED and (shape := repr((key, fixed))) not in self._sizes:
            self._sizes[shape] = state_bytes(stepper, agent, None)
