"""Known problems that logs can show, in plain words and with a setting to try."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from canter.reporting.runs import RunLog, SeedLog
from canter.settings import flag

FEWEST_ROWS = 8


def _metric(seed: SeedLog, name: str) -> np.ndarray | None:
    values = seed.logs["metrics"].get(name, np.zeros(0))
    values = values[np.isfinite(values)]
    return values if len(values) >= FEWEST_ROWS else None


def _noise(seed: SeedLog) -> float:
    """The standard error of the change in return from its first tenth to its last."""
    return float(sum(x.variance / x.episodes for x in (seed.first, seed.last) if x) ** 0.5)


def _moved(seed: SeedLog) -> float:
    """That change, in standard errors."""
    assert seed.first and seed.last
    error = _noise(seed) + 1e-6 * abs(seed.first.mean) + 1e-12
    return float((seed.last.mean - seed.first.mean) / error)


def _no_episode(seed: SeedLog, config: Mapping[str, Any]) -> bool:
    return not (config["offline"] or seed.last) and _metric(seed, "step") is not None


def _never_moved(seed: SeedLog, config: Mapping[str, Any]) -> bool:
    """A fine-tuned policy may have been good from the start."""
    enough = seed.first and seed.last and min(seed.first.episodes, seed.last.episodes) >= 3
    if not enough or config.get("init") or seed.step < config.get("steps", 0) / 2:
        return False
    return abs(_moved(seed)) < 3 and not _fell_back(seed, config)


def _fell_back(seed: SeedLog, config: Mapping[str, Any]) -> bool:
    curve = seed.logs["episodes"].get("return", np.zeros(0))
    if not (seed.first and seed.last and len(curve) >= 10):
        return False
    width = len(curve) // 10
    peak = np.convolve(curve, np.full(width, 1 / width), "valid").max()
    loss = peak - seed.last.mean
    return bool(
        loss > 5 * _noise(seed) + 1e-6 * abs(peak) and loss > 0.5 * (peak - seed.first.mean)
    )


def _entropy_collapsed(seed: SeedLog, config: Mapping[str, Any]) -> bool:
    """That of continuous actions has no floor, and says nothing here once it is negative."""
    if "entropy_coef" not in config or (entropy := _metric(seed, "entropy")) is None:
        return False
    early = entropy[len(entropy) // 4 : len(entropy) // 2]
    return bool(entropy.min() >= 0 and early.max() < max(0.05 * entropy[0], 0.01))


def _values_diverge(seed: SeedLog, config: Mapping[str, Any]) -> bool:
    names = [name for name in seed.logs["metrics"] if name in ("value", "value_active")]
    if not names or (value := _metric(seed, names[0])) is None or not seed.last:
        return False
    largest = np.abs(seed.logs["episodes"]["return"]).max() + 3 * seed.last.variance**0.5
    size = np.abs(value)
    return bool(size[-1] > 20 * max(largest, 1) and size[-1] > 2 * size[len(size) // 4])


def _leaps(seed: SeedLog, config: Mapping[str, Any]) -> bool:
    return (kl := _metric(seed, "approx_kl")) is not None and bool(np.median(kl) > 0.15)


type _Check = Callable[[SeedLog, Mapping[str, Any]], bool]
# Each has what is wrong, what may help in any case, and factors for settings.
PROBLEMS: list[tuple[_Check, str, list[str], dict[str, float]]] = [
    (
        _no_episode,
        "No episode has ended, so there is no return to show",
        ["a time limit, such as --env-arg max_episode_steps=1000"],
        {},
    ),
    (
        _values_diverge,
        "Values are diverging: they are far beyond any return, and still growing",
        [],
        {"learning_rate": 0.3, "target_every": 4},
    ),
    (
        _entropy_collapsed,
        "Entropy collapsed early: the policy stopped trying other actions",
        [],
        {"entropy_coef": 5, "learning_rate": 0.3},
    ),
    (
        _never_moved,
        "The return never moved",
        ["`canter check` on the environment"],
        {"steps": 5, "entropy_coef": 5, "exploration_steps": 3},
    ),
    (
        _fell_back,
        "The return fell back from its peak",
        ["--eval-every, which keeps the best policy"],
        {"learning_rate": 0.3},
    ),
    (_leaps, "Each update moves the policy very far", [], {"learning_rate": 0.3, "epochs": 0.5}),
]


def _changed(name: str, value: float, factor: float) -> str:
    number = (
        f"{max(round(value * factor), 1)}"
        if isinstance(value, int)
        else f"{value * factor or 0.01:.2g}"
    )
    return f"{flag(name)} {number}"


def diagnose(run: RunLog) -> list[str]:
    lines, config = [], {**run.config, "offline": run.is_offline}
    for check, what, remedies, factors in PROBLEMS:
        if count := sum(check(seed, config) for seed in run.seeds):
            numbers = {k: x for k, x in factors.items() if isinstance(config.get(k), int | float)}
            tries = [_changed(name, config[name], factor) for name, factor in numbers.items()]
            where = f" ({count} of {len(run.seeds)} seeds)" if len(run.seeds) > 1 else ""
            lines.append(f"{what}{where}. Try {', or '.join([*tries, *remedies])}.")
    return lines
