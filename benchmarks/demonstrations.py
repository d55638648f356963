"""What is learned from demonstrations: python benchmarks/demonstrations.py TASK DEMOS

For `pendulum`, DEMOS are expert episodes of Pendulum-v1. For `door`, they are the 25 human ones;
add --demo-reward-threshold 15 if their rewards are dense. When tuning, use --seed 100 or above.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from measure import machine

import canter

ENVS = {
    "pendulum": {"env": "Pendulum-v1"},
    "door": {"env": "gymnasium_robotics:AdroitHandDoor-v1", "reward_from": "success"},
}
AQUADEM = {"algorithm": "aquadem", "seeds": 3, "steps": 30_000}
PENDULUM = {
    "`sac`, no demonstrations": {"algorithm": "sac", "seeds": 3, "steps": 20_000, "demos": ""},
    "`aquadem`": AQUADEM,
    "`--preset gail`": AQUADEM | {"preset": "gail"},
    "`--preset cql`": {"algorithm": "aquadem", "seeds": 3, "preset": "cql"},
    "`--preset play`, rewards removed": AQUADEM | {"preset": "play"},
    "`bc`": {"algorithm": "bc", "seeds": 3},
}
DOOR = {"algorithm": "aquadem", "steps": 500_000}


def report(title: str, **settings: Any) -> float:
    """Prints a row, and returns the seconds that the slowest seed trained for."""
    with tempfile.TemporaryDirectory() as folder:
        run = canter.train(out=folder, eval_episodes=100, **settings)
        ends = [log.read_text().split()[-1].split(",") for log in run.path.glob("*/timing.csv")]
        steps, seconds = np.float64(ends).max(axis=0)
        scores = [
            x.mean_return if x.successes is None else 100 * x.successes.mean()
            for x in run.evaluations
        ]
    each = ", ".join(f"{score:.0f}" for score in scores)
    cells = f"{steps:,.0f} | **{statistics.median(scores):.0f}** | {each} | {seconds:.0f}"
    print(f"| {title} | {cells} |", flush=True)
    return seconds


def pendulum(common: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        kept = {name: x for name, x in np.load(common["demos"]).items() if name != "rewards"}
        np.savez(bare := Path(folder, "play.npz"), **kept)
        for title, settings in PENDULUM.items():
            unrewarded = {"demos": bare} if settings.get("preset") in ("gail", "play") else {}
            report(title, **common | settings | unrewarded)


def door(common: dict[str, Any]) -> None:
    allowed = report("`aquadem`", **common, **DOOR, seeds=3)
    report("`--pretrain-steps 0`: untrained candidates", **common, **DOOR, pretrain_steps=0)
    report("`bc`", **common, algorithm="bc")
    started: list[float] = []

    def out_of_time(*_: Any) -> bool:
        started.append(time.perf_counter())
        return started[-1] - started[0] > allowed

    limits = {"steps": 500_000, "log_every": 1000, "callback": out_of_time}
    report("`sac` with them, for as long", **common, algorithm="sac", **limits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=ENVS)
    parser.add_argument("demos", help="an .npz file or, for door, also a Minari id")
    parser.add_argument("--demo-reward-threshold", type=float)
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    common = vars(parser.parse_args())
    task = common.pop("task")
    print(f"{machine()}\n")
    score = "success, %" if task == "door" else "return"
    print(f"| Agent | Steps | Median {score} | Each seed | Seconds, slowest seed |")
    print("|---|--:|--:|---|--:|")
    (door if task == "door" else pendulum)(common | ENVS[task])


if __name__ == "__main__":
    main()
