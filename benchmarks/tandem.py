"""Reproduces the tandem effect on CartPole: python benchmarks/tandem.py

It rewrites the table in docs/tandem.md, and its figure. Runs are kept under --out, so that the
same command continues after an interruption.
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from measure import machine
from pages import DOCS, finish, interval, rewrite

import canter
from canter.envs.native.cartpole import CartPole

LAST_EVALUATIONS = 10  # The final fifth of a run.

PROTOCOLS: dict[str, tuple[dict[str, Any], str]] = {  # Settings, and the paper's CartPole result.
    "Replay 500": ({"replay_capacity": 500}, "0.05"),
    "Replay 50k": ({}, "0.5 (0.25 at this width)"),
    "Replay 500k": ({"replay_capacity": 500_000}, "0.95"),
    "Self-generated data, 10%": ({"self_data": 0.1}, ""),
    "Self-generated data, 50%": ({"self_data": 0.5}, ""),
    "One tied layer": ({"tied_layers": 1}, ""),
    "Both hidden layers tied": ({"tied_layers": 2}, ""),
    "Fork at 125k, fixed policy": ({"fork": "fixed_policy"}, ""),
}


@dataclass(frozen=True, kw_only=True)
class ScaledCartPole(CartPole):
    """Observations are divided by fixed bounds, as in the paper's experiments."""

    def observe(self, state: jax.Array) -> jax.Array:
        return state / np.float32([2.4, 5, math.pi / 12, 2 * math.pi])


def returns_of(name: str, options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    """The steps of the evaluations, and returns [active or passive, seed, evaluation]."""
    label = "".join(letter for letter in name.lower() if letter.isalnum())
    out, env = options.out / f"{label}-{options.width}", ScaledCartPole(max_episode_steps=200)
    settings = {"hidden_sizes": [options.width] * 2, **PROTOCOLS[name][0]}
    run = finish(out, "tandem", env, preset="classic", seeds=options.seeds, **settings)
    logs = [run.evals(seed) for seed in run.seeds]
    returns = [[log[column] for log in logs] for column in ("return", "passive_return")]
    return logs[0]["step"], np.array(returns)


def table_row(name: str, returns: np.ndarray) -> str:
    relative = [canter.relative_performance(*pair) for pair in returns.swapaxes(0, 1)]
    shares = np.mean(np.array(relative)[:, -LAST_EVALUATIONS:], axis=1)
    low, high = interval(shares)
    active, passive = returns[..., -LAST_EVALUATIONS:].mean(axis=(1, 2))
    cells = [name, f"{active:.0f}", f"{passive:.0f}", f"**{shares.mean():.2f}**"]
    return f"| {' | '.join(cells)} | {low:.2f} to {high:.2f} | {PROTOCOLS[name][1]} |"


def draw(results: dict[str, tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    figure, panels = plt.subplots(2, 4, figsize=(11, 5), sharex=True, sharey=True, layout="tight")
    for panel, (name, (steps, returns)) in zip(panels.flat, results.items(), strict=True):
        for who, seeds in zip(("active", "passive"), returns, strict=True):
            panel.plot(steps / 1000, seeds.mean(axis=0), label=who)
            panel.fill_between(steps / 1000, *np.quantile(seeds, [0.25, 0.75], axis=0), alpha=0.2)
        panel.set_title(name, fontsize=10)
    panels[0, 0].legend()
    figure.supxlabel("thousands of steps")
    figure.supylabel("evaluation return")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/tandem-effect"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--width", type=int, default=128, help="of both hidden layers")
    options = parser.parse_args()
    results = {name: returns_of(name, options) for name in PROTOCOLS}
    lines = [
        f"Seeds 0 to {options.seeds - 1}, two hidden layers of {options.width}. {machine()}.\n",
        "| Protocol | Active return | Passive return | Relative | 95% interval | Published |",
        "|---|--:|--:|--:|--:|---|",
        *(table_row(name, returns) for name, (_, returns) in results.items()),
    ]
    rewrite("tandem.md", "tandem.py", lines)
    draw(results, DOCS / "tandem.png")


if __name__ == "__main__":
    main()
