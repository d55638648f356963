"""Default PPO beside Stable-Baselines3's, by what it learns and how soon.

  python benchmarks/good_policy.py sooner   Seconds to a threshold, against the zoo's settings
  python benchmarks/good_policy.py travel   Returns at equal steps, against its defaults

Reported figures start from seed 0. When tuning defaults, use --seed 100 or above.
"""

import argparse
import itertools
import json
import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import peers
from measure import SIDES, machine, whole_process

SCRIPTS = {"canter": "learn_canter.py", "sb3": "learn_sb3.py"}
ZOO_NAMES = ("n_envs", "n_steps", "batch_size", "n_epochs", "gamma", "gae_lambda", "learning_rate")


def zoo(*values: float, **others: Any) -> dict[str, Any]:
    """The settings that RL Baselines3 Zoo publishes for a task."""
    return dict(zip(ZOO_NAMES, values, strict=True)) | others


WIDE = {"wide": True, "normalize": True}
SOONER = {  # Both sides have the zoo's budget, and are judged after `every` steps.
    "CartPole-v1": {
        "threshold": 475,
        "steps": 100_000,
        "every": 2000,
        "zoo": zoo(
            *(8, 32, 256, 20, 0.98, 0.8, 1e-3),
            clip_range=0.2,
            falling=["learning_rate", "clip_range"],
        ),
    },
    "Acrobot-v1": {
        "threshold": -100,
        "steps": 1_000_000,
        "every": 4000,
        "zoo": zoo(16, 256, 64, 4, 0.99, 0.94, 3e-4, normalize=True),
    },
    "Pendulum-v1": {
        "threshold": -200,
        "steps": 100_000,
        "every": 4000,
        "zoo": zoo(4, 1024, 64, 10, 0.9, 0.95, 1e-3, use_sde=True, sde_sample_freq=4),
    },
    "LunarLander-v3": {
        "threshold": 200,
        "steps": 1_000_000,
        "every": 32_000,
        "zoo": zoo(16, 1024, 64, 4, 0.999, 0.98, 3e-4, ent_coef=0.01),
    },
    "Hopper-v5": {
        "threshold": 2400,
        "steps": 1_000_000,
        "every": 20_000,
        "zoo": zoo(1, 512, 32, 5, 0.999, 0.99, 9.81e-5, **WIDE)
        | {"ent_coef": 0.0023, "vf_coef": 0.84, "max_grad_norm": 0.7},
    },
    "HalfCheetah-v5": {
        "threshold": 3000,
        "steps": 1_000_000,
        "every": 20_000,
        "zoo": zoo(1, 512, 64, 20, 0.98, 0.92, 2.06e-5, **WIDE)
        | {"clip_range": 0.1, "ent_coef": 4e-4, "vf_coef": 0.58, "max_grad_norm": 0.8},
    },
}
TRAVEL = {  # No default was tuned on these. The budget is Canter's default.
    name: {"steps": 200_000} | more
    for name, more in {
        "Taxi-v4": {},
        "BipedalWalker-v3": {},
        "InvertedDoublePendulum-v5": {},
        "Reacher-v5": {},
        "minigrid:MiniGrid-LavaGapS5-v0": {"observation_keys": ["image", "direction"]},
        "popgym:popgym-HigherLowerEasy-v0": {},
    }.items()
}


def run(side: str, job: dict[str, Any], kept: Path | None) -> dict[str, Any]:
    """The judge's last verdict on a new process with an empty compilation cache."""
    key = json.dumps([side, job])
    for line in kept.read_text().splitlines() if kept and kept.exists() else ():
        if (found := json.loads(line))["key"] == key:
            return found
    with tempfile.TemporaryDirectory() as folder:
        verdict, python = Path(folder, "verdict"), peers.python_of("tasks")
        launched = time.time()
        whole_process([python, SIDES / SCRIPTS[side], json.dumps(job), verdict], Path(folder))
        found = json.loads(verdict.read_text())
    found |= {"seconds": found.pop("clock") - launched, "key": key}
    if kept:
        with kept.open("a") as file:
            print(json.dumps(found), file=file)
    return found


def cell(runs: list[dict[str, Any]], timed: bool, ours: bool) -> tuple[float, str]:
    """A timed run that does not pass counts as endless for us, and as ending there for the peer."""
    if not timed:
        values = [run["return"] for run in runs]
        each = [f"{value:.4g}" for value in values]
    else:
        values = [math.inf if ours and not run["passed"] else run["seconds"] for run in runs]
        each = [f"{'>' * (not run['passed'])}{run['seconds']:.3g}" for run in runs]
    middle = statistics.median(values)
    return middle, f"**{middle:.4g}** ({', '.join(each)})"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=["sooner", "travel"])
    parser.add_argument("tasks", nargs="*", help="environment ids (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument("--seeds", type=int, default=3, help="how many (default: 3)")
    parser.add_argument("--sides", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    parser.add_argument(
        "--patience", type=float, default=180, help="seconds until a run is given up (default: 180)"
    )
    parser.add_argument("--keep", type=Path, help="a file of ended runs, which are not repeated")
    options = parser.parse_args()
    timed, ratios = options.study == "sooner", []
    tasks, seeds = SOONER if timed else TRAVEL, range(options.seed, options.seed + options.seeds)
    limits = {"patience": options.patience} if timed else {}
    print(f"{machine()}\n\nTask, {', '.join(options.sides)}: median (each seed)\n")
    for name in options.tasks or tasks:
        runs: dict[str, list[dict[str, Any]]] = {side: [] for side in options.sides}
        for seed, side in itertools.product(seeds, runs):  # The sides take turns.
            job = {"env": name, "seed": seed, **tasks[name], **limits}
            runs[side].append(run(side, job, options.keep))
        results = {side: cell(each, timed, side == "canter") for side, each in runs.items()}
        cells = [text for _, text in results.values()]
        if timed and len(results) == 2:
            ratios.append(results["sb3"][0] / results["canter"][0])
            cells.append(f"**{ratios[-1]:.2f}x**")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    if ratios:
        print(f"\nGeometric mean: {math.prod(ratios) ** (1 / len(ratios)):.2f}x")


if __name__ == "__main__":
    main()
