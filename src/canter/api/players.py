"""Finds who is to play, and on what, from whatever a user names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from canter.api.runs import as_path
from canter.envs.environment import Environment, open_environment
from canter.envs.source import EnvSource
from canter.errors import UsageError
from canter.imports import import_object
from canter.policy.files import OwnCode
from canter.policy.policy import MAIN, Policy, read_policy
from canter.run import Run
from canter.settings import Settings, reject_unknown
from canter.training.config import ENV_KEYS
from canter.training.evaluation import (
    Evaluation,
    environment_for,
    evaluate_policies,
    fields_to_report,
)
from canter.training.playing import RANDOM, evaluate_baseline
from canter.training.settings import EvaluationSettings, PolicyChoice


@dataclass(frozen=True)
class Players:
    """A run's policies, or one `Policy`, `RANDOM` or function."""

    members: list[Any]
    labels: list[str]
    run: Run | None = None
    seeds: list[int] = field(default_factory=list)

    @classmethod
    def find(cls, named: Any, own: OwnCode, choice: PolicyChoice, every_seed: bool) -> Players:
        found = named
        if isinstance(named, str | PathLike) and not isinstance(named, Run):
            if (place := as_path(named)).exists():
                found = Run(place, own=own) if place.is_dir() else read_policy(place, own)
            elif isinstance(named, str) and ":" in named:
                found = import_object(named)
        if isinstance(found, Run):
            usual = found.seeds if every_seed else found.seeds[:1]
            seeds = usual if choice.model_seed is None else [choice.model_seed]
            members = [found.policy(seed, "best" if choice.best else MAIN) for seed in seeds]
            return cls(members, [f"seed {seed}" for seed in seeds], found, seeds)
        if not (
            isinstance(found, Policy)
            or callable(found)
            or (isinstance(found, str) and found == RANDOM)
        ):
            raise UsageError(
                f"There is no run or policy file {str(named)!r}. Give one, or {RANDOM}, or "
                "my_module:function."
            )
        if choice.best or choice.model_seed is not None:
            raise UsageError(
                f"--best and --model-seed choose within a run, and {named} is not one."
            )
        return cls([found], [getattr(named, "__name__", str(named))])

    @property
    def learned(self) -> bool:
        return isinstance(self.members[0], Policy)

    def source(self, given: Mapping[str, Any]) -> EnvSource:
        """The environment that they were trained on, unless its parts are `given`."""
        if not isinstance(given["env"], str | None):  # A function brings all that it wants.
            return EnvSource.of(*(given[key] for key in ENV_KEYS))
        if self.run:
            return self.run.source_with(**given)
        if self.learned:
            return EnvSource.to_play(self.members[0].origin, False, **given)
        return EnvSource.from_text({}, **given)

    def environment(self, source: EnvSource) -> Environment:
        return (
            environment_for(self.members, source)
            if self.learned
            else open_environment(source, None)
        )

    def evaluate(self, source: EnvSource, settings: EvaluationSettings) -> list[Evaluation]:
        if self.learned:
            return evaluate_policies(self.members, source, settings)
        environment = self.environment(source)
        environment.log(fields_to_report(None, settings))
        return [evaluate_baseline(self.members[0], environment, settings)]


class Request:
    """The keywords that the commands which play have in common."""

    def __init__(
        self,
        command: str,
        kind: type[Settings],
        policy: Any,
        options: Mapping[str, Any],
        every_seed: bool = False,
    ) -> None:
        options = dict(options)
        self.own = OwnCode(*(options.pop(name, None) for name in OwnCode._fields))
        self.env_parts = {key: options.pop(key, None) for key in ENV_KEYS}
        reject_unknown(
            options, [*kind.fields(), *PolicyChoice.fields(), *ENV_KEYS, *OwnCode._fields], command
        )
        choice = PolicyChoice(**{k: options.pop(k) for k in PolicyChoice.fields() if k in options})
        self.players = Players.find(policy, self.own, choice, every_seed)
        if self.players.run and "deterministic" in kind.fields():
            options.setdefault(
                "deterministic", self.players.run.config.get("eval_deterministic", True)
            )
        self.settings: Any = kind(**options)
