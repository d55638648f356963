"""What each of DQN's parts costs and gains: python benchmarks/dqn_parts.py

It informs the default, so it uses the seeds for tuning. Use an idle machine.
"""

import tempfile
from typing import Any

import numpy as np
from measure import machine

import canter
from canter.training.logs import read_log

TASKS = {"canter/CartPole-v1": (50_000, 450), "canter/Acrobot-v1": (100_000, -120)}  # Steps, goal.
SEEDS = {"seed": 100, "seeds": 6}
CHANGES: dict[str, dict[str, Any]] = {
    "The default": {},
    "`--preset plain`": {"preset": "plain"},
    "`--no-double-q`": {"double_q": False},
    "`--no-dueling`": {"dueling": False},
    "`--n-step 1`": {"n_step": 1},
    "`--prioritized`": {"prioritized": True},
    "`--noisy`": {"noisy": True},
    "`--munchausen`": {"munchausen": True},
    "`--value-kind quantile`": {"value_kind": "quantile"},
    "`--value-kind categorical`": {"value_kind": "categorical"},
}


def cells(env: str, changes: dict[str, Any]) -> str:
    """Medians: the seconds until training returns first reach the goal, and the final return."""
    steps, goal = TASKS[env]
    with tempfile.TemporaryDirectory() as out:
        run = canter.train("dqn", env, steps=steps, out=out, progress=False, **SEEDS, **changes)
        seconds = []
        for seed in run.seeds:
            clock = read_log(run.path / f"seed-{seed}" / "timing.csv")["seconds"]
            seconds.append(clock[run.metrics(seed)["return"] >= goal].min(initial=np.inf))
        return f"{np.median(seconds):.2f} | {np.median(run.returns):.0f}".replace("inf", "never")


def main() -> None:
    print(f"{machine()}\n")
    print("| Change | CartPole: seconds to 450 | Final | Acrobot: seconds to -120 | Final |")
    print("|---|--:|--:|--:|--:|")
    for title, changes in CHANGES.items():
        print(f"| {title} | {' | '.join(cells(env, changes) for env in TASKS)} |", flush=True)


if __name__ == "__main__":
    main()
