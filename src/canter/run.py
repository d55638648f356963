"""A run directory, as an object."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.agents.algorithm import Algorithm
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.policy.policy import Policy, read_policy
from canter.training import directory
from canter.training.config import read_toml
from canter.training.evaluation import Evaluation, evaluate_policies
from canter.training.logs import read_log
from canter.training.settings import EvaluationSettings, RunSettings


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

    def _file(self, seed: int | None, name: str) -> Path:
        seed = self.seeds[0] if seed is None else seed
        if seed not in self.seeds:
            raise UsageError(f"{self.path} has no seed {seed}. Its seeds are {self.seeds}.")
        path = directory.seed_folder(self.path, seed) / name
        if not path.exists():
            raise UsageError(f"There is no {path} yet. Continue with: canter resume {self.path}")
        return path

    def policy(self, seed: int | None = None) -> Policy:
        return read_policy(self._file(seed, directory.POLICY), self._agent)

    def make_env(self) -> Any:
        """The Gymnasium environment as the policy saw it, with its arguments and wrappers."""
        return self.source.make_gymnasium()

    def episodes(self, seed: int | None = None) -> dict[str, np.ndarray]:
        """The columns of `episodes.csv`."""
        return read_log(self._file(seed, "episodes.csv"))

    def metrics(self, seed: int | None = None) -> dict[str, np.ndarray]:
        """The columns of `metrics.csv`."""
        return read_log(self._file(seed, "metrics.csv"))

    @functools.cached_property
    def evaluations(self) -> list[Evaluation]:
        """Each seed's final policy on the same `eval_episodes` episodes, played at first use."""
        settings = EvaluationSettings(episodes=self._settings.eval_episodes)
        return evaluate_policies(list(map(self.policy, self.seeds)), self.source, settings)

    @property
    def returns(self) -> list[float]:
        """One mean evaluation return per seed."""
        return [evaluation.mean_return for evaluation in self.evaluations]

    def __repr__(self) -> str:
        what = f"{self.config.get('algorithm')} on {self.config.get('env')}"
        return f"<Run {self.path}: {what}, seeds {self.seeds}>"
