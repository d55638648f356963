"""Settings of the commands that draw, film and report."""

from dataclasses import dataclass
from typing import Literal

from canter.settings import Settings, setting
from canter.training.settings import MAX_SEED, EvaluationSettings


@dataclass(frozen=True, kw_only=True)
class DreamSettings(Settings):
    context: int = setting(
        5, "Real steps that the model observes first.", at_least=0, at_most=10**4
    )
    horizon: int = setting(30, "Steps that it then imagines.", at_least=1, at_most=1000)
    seed: int = setting(0, "Picks the episode.", at_least=0, at_most=MAX_SEED)
    model_seed: int | None = setting(None, "Which of the run's seeds. Auto: the first.", at_least=0)


@dataclass(frozen=True, kw_only=True)
class OptionsSettings(Settings):
    episodes: int = setting(10, "Episodes to draw.", at_least=1, at_most=100)
    seed: int = setting(0, "Picks the episodes.", at_least=0, at_most=MAX_SEED)
    deterministic: bool = setting(
        True, "Take the likeliest actions, stops and options. By default, as the run evaluates."
    )
    max_steps: int = setting(1000, "Cut episodes at this length.", at_least=1, at_most=10**4)
    model_seed: int | None = setting(None, "Which of the run's seeds. Auto: the first.", at_least=0)


@dataclass(frozen=True, kw_only=True)
class WatchSettings(EvaluationSettings):
    episodes: int = setting(1, "Episodes to film.", at_least=1, at_most=1000)
    fps: float | None = setting(
        None,
        "Steps shown per second. Auto: the environment's render_fps.",
        at_least=0.1,
        at_most=1000,
    )


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    scores: Literal["auto", "evaluation", "training"] = setting(
        "auto",
        "A seed's score: its policy's mean evaluation return, or its mean return in the last tenth "
        "of training. Auto: evaluation, wherever all runs of a task have ended and can be played.",
    )
