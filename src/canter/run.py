"""A run directory, as an object."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.agents.algorithm import Algorithm
from canter.agents.registry import find_algorithm
from canter.envs.source import EnvSource
from canter.errors import UsageError, suggest
from canter.policy.policy import MAIN, Policy, read_policy
from canter.policy.world_model import WorldModel, read_world_model
from canter.training import directory
from canter.training.config import Config, read_toml
from canter.training.evaluation import Evaluation, evaluate_policies
from canter.training.logs import read_log
from canter.training.settings import RunSettings


class Run:
    """`config` holds every setting. Methods that take a seed default to the run's first."""

    def __init__(
        self,
        path: Path,
        env_parts: Mapping[str, Any] | None = None,
        agent: str | type[Algorithm] | None = None,
    ) -> None:
        directory.check_is_run(path)
        self.path, self.config = path, read_toml(path / directory.CONFIG)
        self._env_parts, self._agent = env_parts or {}, agent or self.config.get("algorithm")
        known = RunSettings.fields()
        self._settings = RunSettings(**{k: v for k, v in self.config.items() if k in known})

    @property
    def seeds(self) -> list[int]:
        return list(self._settings.seed_range)

    @property
    def source(self) -> EnvSource:
        return EnvSource.from_text(self.config, **self._env_parts)

    def source_with(self, **env_parts: Any) -> EnvSource:
        """Its environment, with the parts that are not None replaced."""
        given = {name: part for name, part in env_parts.items() if part is not None}
        own = {} if "env" in given else self._env_parts
        return EnvSource.to_play(self.config, True, **{**own, **given})

    def configured(self, **env_parts: Any) -> Config:
        """Its settings as objects. The keywords replace parts of its environment."""
        given = {name: part for name, part in env_parts.items() if part is not None}
        return Config.merge(self.config, {"algorithm": self._agent, **self._env_parts, **given})

    def _file(self, seed: int | None, name: str) -> Path:
        seed = self.seeds[0] if seed is None else seed
        if seed not in self.seeds:
            raise UsageError(f"{self.path} has no seed {seed}. Its seeds are {self.seeds}.")
        path = directory.seed_folder(self.path, seed) / name
        if not path.exists():
            raise UsageError(f"There is no {path} yet. Continue with: canter resume {self.path}")
        return path

    @property
    def policy_names(self) -> list[str]:
        """The agent's policies: `policy`, and for `tandem` also `passive`."""
        kind: Any = self._agent
        kind = kind if isinstance(kind, type) else find_algorithm(str(kind))
        return [MAIN, *kind.other_policies]

    def policy(self, seed: int | None = None, name: str = MAIN) -> Policy:
        """One of `policy_names` or, with `eval_every`, the `best`."""
        if name != MAIN and name not in (known := [*self.policy_names, "best"]):
            raise UsageError(f"{self.path} has no policy {name!r}. {suggest(name, known)}")
        if name == "best":
            self._need_evaluations()
        return read_policy(self._file(seed, directory.policy_file(name)), self._agent)

    def world_model(self, seed: int | None = None) -> WorldModel:
        if not (self._file(seed, directory.POLICY).with_name(directory.WORLD_MODEL)).exists():
            raise UsageError(
                f"{self.path}, a run of {self.config.get('algorithm')}, has no world model. "
                "Train one with `canter train dreamer`, or resume the run if it was killed."
            )
        return read_world_model(self._file(seed, directory.WORLD_MODEL), self._agent)

    def _need_evaluations(self) -> None:
        if not (self._settings.eval_every or any(self.path.glob("seed-*/evals.csv"))):
            raise UsageError(f"{self.path} was not evaluated as it trained. Set --eval-every.")

    def make_env(self) -> Any:
        """The Gymnasium environment as the final policy saw it, with its arguments and wrappers."""
        return self.source.make_gymnasium(self._settings.steps)

    def episodes(self, seed: int | None = None) -> dict[str, np.ndarray]:
        """The columns of `episodes.csv`."""
        return read_log(self._file(seed, "episodes.csv"))

    def metrics(self, seed: int | None = None) -> dict[str, np.ndarray]:
        """The columns of `metrics.csv`."""
        return read_log(self._file(seed, "metrics.csv"))

    def evals(self, seed: int | None = None) -> dict[str, np.ndarray]:
        """The columns of `evals.csv`."""
        self._need_evaluations()
        return read_log(self._file(seed, "evals.csv"))

    def evaluate(self, name: str = MAIN) -> list[Evaluation]:
        """Plays each seed's policy of this name on the same `eval_episodes` episodes."""
        policies = [self.policy(seed, name) for seed in self.seeds]
        return evaluate_policies(policies, self.source, self._settings.evaluation)

    @functools.cached_property
    def evaluations(self) -> list[Evaluation]:
        """Those of the final policies, played at first use."""
        return self.evaluate()

    @property
    def returns(self) -> list[float]:
        """One mean evaluation return per seed."""
        return [evaluation.mean_return for evaluation in self.evaluations]

    def __repr__(self) -> str:
        what = f"{self.config.get('algorithm')} on {self.config.get('env')}"
        return f"<Run {self.path}: {what}, seeds {self.seeds}>"
