"""Plays episodes, and notes which option ran when."""

import contextlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from canter.envs.environment import JaxEnvironment
from canter.envs.native.four_rooms import PLACES, FourRooms
from canter.envs.source import EnvSource
from canter.policy.policy import Policy
from canter.training.evaluation import Evaluator, environment_for
from canter.training.settings import EvaluationSettings


class Rooms(NamedTuple):
    """What the options do in each cell of FourRooms."""

    actions: np.ndarray  # [cells, options]: the likeliest.
    terminations: np.ndarray  # [cells, options]
    goal: int


@dataclass(frozen=True)
class OptionUse:
    """The first three have an entry per episode."""

    options: list[np.ndarray]  # The option that took each step.
    chosen: list[np.ndarray]  # Whether it was chosen just then, perhaps once more.
    returns: np.ndarray
    count: int
    deterministic: bool
    rooms: Rooms | None

    @property
    def shares(self) -> np.ndarray:
        steps = np.concatenate(self.options)
        return np.bincount(steps, minlength=self.count) / len(steps)

    @property
    def mean_length(self) -> float:
        return float(1 / np.concatenate(self.chosen).mean())

    def __str__(self) -> str:
        play = "deterministic" if self.deterministic else "sampled"
        return f"In {play} play, an option lasts {self.mean_length:.3g} steps on average."


def watch_options(policy: Policy, source: EnvSource, settings: EvaluationSettings) -> OptionUse:
    actor, environment = policy.option_actor, environment_for([policy], source)
    steps: list[list[tuple[int, int]]] = [[] for _ in range(settings.episodes)]

    def note(episodes: np.ndarray, memory: np.ndarray) -> None:
        for episode, option, age in zip(episodes, *actor.running(memory), strict=True):
            steps[episode].append((option, age))

    with contextlib.closing(Evaluator(environment, [policy], settings)) as evaluator:
        returns = evaluator.play(policy, watch=note).returns
    rooms = None
    if isinstance(environment, JaxEnvironment) and isinstance(environment.env, FourRooms):
        blank = np.zeros((len(PLACES), policy.memory_size), np.float32)
        actions, chances = map(np.asarray, actor.survey((np.arange(len(PLACES)),), blank))
        rooms = Rooms(actions[..., 0], chances, int(environment.env.goal_at(policy.origin["step"])))
    tables = [np.array(episode) for episode in steps]
    options, chosen = [x[:, 0] for x in tables], [x[:, 1] == 1 for x in tables]
    return OptionUse(options, chosen, returns, actor.count, settings.deterministic, rooms)
