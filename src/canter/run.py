"""A run directory, as an object."""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from canter.agents.algorithm import Algorithm
from canter.agents.registry import find_algorithm
from canter.envs.source import EnvSource
from canter.errors import UsageError, suggest
from canter.nets.settings import ObservationSettings
from canter.policy.files import OwnCode
from canter.policy.policy import MAIN, Policy, read_policy
from canter.policy.world_model import WorldModel, read_world_model
from canter.reporting.dream import Futures, compare_futures
from canter.reporting.dream_figure import futures_figure
from canter.reporting.report import RunReport
from canter.reporting.runs import RunLog, read_seed
from canter.reporting.settings import DreamSettings
from canter.training import directory, final_scores
from canter.training.config import ENV_KEYS, Config, read_toml
from canter.training.evaluation import Evaluation, evaluate_policies
from canter.training.final_scores import Score
from canter.training.learned import Inspector
from canter.training.logs import read_log
from canter.training.settings import RunSettings


class Run:
    """`config` holds every setting. Methods that take a seed default to the run's first."""

    def __init__(
        self,
        path: Path,
        env_parts: Mapping[str, Any] | None = None,
        own: OwnCode | None = None,
        as_trained: bool = False,
    ) -> None:
        """`as_trained` vouches that `env_parts` are those that the run was trained with."""
        directory.check_is_run(path)
        self.path, self.config = path, read_toml(path / directory.CONFIG)
        self._env_parts = {k: x for k, x in (env_parts or {}).items() if x is not None}
        self._as_trained = as_trained or not self._env_parts
        own = own or OwnCode()
        self._own = OwnCode(
            own.agent or self.config.get("algorithm"), own.encoder or self.config.get("encoder")
        )
        self._inspectors: dict[Path, Inspector] = {}
        known = RunSettings.fields()
        self._settings = RunSettings(**{k: v for k, v in self.config.items() if k in known})

    @classmethod
    def trained_with(cls, path: Path, config: Config) -> Run:
        objects = config.objects()
        parts = {key: objects[key] for key in ENV_KEYS if key in objects}
        return cls(path, parts, OwnCode(objects["algorithm"], objects["encoder"]), as_trained=True)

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
        own = {"algorithm": self._own.agent, "encoder": self._own.encoder}
        return Config.merge(self.config, {**own, **self._env_parts, **given})

    @property
    def _kind(self) -> type[Algorithm]:
        kind = self._own.agent
        return kind if isinstance(kind, type) else find_algorithm(str(kind))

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
        return [MAIN, *self._kind.other_policies]

    def policy(self, seed: int | None = None, name: str = MAIN) -> Policy:
        """One of `policy_names` or, with `eval_every`, the `best`."""
        if name != MAIN and name not in (known := [*self.policy_names, "best"]):
            raise UsageError(f"{self.path} has no policy {name!r}. {suggest(name, known)}")
        if name == "best":
            self._need_evaluations()
        return read_policy(self._file(seed, directory.policy_file(name)), self._own)

    def world_model(self, seed: int | None = None) -> WorldModel:
        if not (self._file(seed, directory.POLICY).with_name(directory.WORLD_MODEL)).exists():
            raise UsageError(
                f"{self.path}, a run of {self.config.get('algorithm')}, has no world model. "
                "Train one with `canter train dreamer`, or resume the run if it was killed."
            )
        return read_world_model(self._file(seed, directory.WORLD_MODEL), self._own)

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
        return self._play(self.seeds, name)

    def _play(self, seeds: list[int], name: str) -> list[Evaluation]:
        keys = [self._score_key(seed) for seed in seeds]
        policies = [self.policy(seed, name) for seed in seeds]
        evaluations = evaluate_policies(policies, self.source, self._settings.evaluation)
        if name == MAIN and self._as_trained:
            for key, evaluation in zip(keys, evaluations, strict=True):
                final_scores.remember(*key, Score.of(evaluation))
        return evaluations

    def _score_key(self, seed: int) -> tuple[Path, str]:
        folder = self._file(seed, directory.POLICY).parent
        how = [self.config.get(key) for key in ENV_KEYS], self._settings.evaluation
        return folder, final_scores.fingerprint(folder, how)

    def scores(self, seeds: list[int]) -> list[Score]:
        """These seeds' final evaluations. Only those that no one has played yet are played."""
        known = {
            s: final_scores.recall(*self._score_key(s)) if self._as_trained else None for s in seeds
        }
        lacking = [seed for seed in seeds if not known[seed]]
        played = map(Score.of, self._play(lacking, MAIN) if lacking else ())
        return [known[seed] or next(played) for seed in seeds]

    @functools.cached_property
    def evaluations(self) -> list[Evaluation]:
        """Those of the final policies, played at first use."""
        return self.evaluate()

    @property
    def returns(self) -> list[float]:
        """One mean evaluation return per seed."""
        return [evaluation.mean_return for evaluation in self.evaluations]

    def inspect(
        self,
        observation: Any,
        memory: Any = None,
        *,
        action_mask: Any = None,
        seed: int | None = None,
    ) -> dict[str, Any]:
        """What the agent thinks there, by name. The arguments are those of `policy.act`."""
        if (folder := self._file(seed, directory.POLICY).parent) not in self._inspectors:
            self._inspectors[folder] = Inspector(self.policy(seed), folder)
        return self._inspectors[folder](observation, memory, action_mask)

    def futures(
        self, settings: DreamSettings, **env_parts: Any
    ) -> tuple[Futures, ObservationSettings]:
        """What the world model imagines of an episode, and how its observations are laid out."""
        model, policy = self.world_model(settings.model_seed), self.policy(settings.model_seed)
        layout = ObservationSettings(image_layout=self.config.get("image_layout", "auto"))
        return compare_futures(policy, model, self.configured(**env_parts), settings), layout

    def log(self) -> RunLog:
        """What a report reads of it, as its files are now."""
        try:
            kind = self._kind
        except UsageError:
            kind = None
        seeds = [log for seed in self.seeds if (log := read_seed(self.path, seed))]
        config = {"steps": self._settings.steps, "seeds": len(self.seeds), **self.config}
        return RunLog(
            self.path,
            config,
            kind,
            seeds,
            self.scores,
            lambda: futures_figure(*self.futures(DreamSettings())),
        )

    def plot(self) -> Any:
        """Its charts as a Matplotlib figure, from the logs alone."""
        return RunReport([self.log()], "training").figure()

    def _repr_html_(self) -> str | None:
        """Without the extra `report`, a notebook falls back on the plain text."""
        with contextlib.suppress(UsageError):
            return RunReport([self.log()], "training")._repr_html_()
        return None

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        what = f"{self.config.get('algorithm')} on {self.config.get('env')}"
        return f"<Run {self.path}: {what}, seeds {self.seeds}>"
