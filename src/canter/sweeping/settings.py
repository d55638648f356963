"""The settings of a sweep that are not those of its runs."""

from dataclasses import dataclass

from canter.settings import Settings, setting

MAX_TRIALS = 10_000


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    """In the file's `[search]` table, beside the settings to search."""

    trials: int = setting(
        20, "Trials for each combination of the grid.", at_least=1, at_most=MAX_TRIALS
    )
    round_size: int = setting(4, "Trials that are chosen, and may run, at once.", at_least=1)
    prune: bool = setting(True, "End a trial that falls below the median of the finished ones.")


@dataclass(frozen=True, kw_only=True)
class Machines(Settings):
    """They change no result."""

    workers: int | None = setting(
        None,
        "Trials at once. Auto: as many as the cores, devices or cluster hold.",
        at_least=1,
        at_most=MAX_TRIALS,
    )
    ray: str = setting("", "The address of a Ray cluster to run on, or local to start one.")
    cpus_per_trial: int = setting(1, "Cores that each trial asks Ray for.", at_least=1)
    gpus_per_trial: float = setting(
        0.0, "GPUs that each asks Ray for, such as 1 or 0.25.", at_least=0
    )
    part: str = setting("", "Run only this part of a grid, such as 3/10, for a job array.")
    retry_failed: bool = setting(False, "Try the failed trials again, from their checkpoints.")
