"""Tests what a deliberation cost does to options: python benchmarks/deliberation.py

It rewrites the tables in docs/option-critic.md, and its figures. Runs are kept under --out, so
that the same command continues after an interruption.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from measure import machine
from pages import DOCS, finish, interval, rewrite

import canter
from canter.envs.native.four_rooms import NEIGHBOURS, PLACES, SLIP, FourRooms

ROOMS, GAME = "canter/FourRooms-v0", "gymnax/Breakout-MinAtar"
COSTS = (0, 0.001, 0.003, 0.01, 0.03, 0.1)
MOVE_AT, AFTER_MOVE, NEW_GOALS = 500_000, 1_000_000, ((10, 9), (2, 2))
AGENTS: dict[str, dict[str, Any]] = {
    **{f"Cost {cost}": {"deliberation_cost": cost} for cost in COSTS},
    "Cost 0, `--update ppo`": {"deliberation_cost": 0, "update": "ppo"},
    "Cost 0.01, `--update ppo`": {"update": "ppo"},
    "One option, cost 0": {"num_options": 1, "deliberation_cost": 0},
    "`a2c`": {"algorithm": "a2c"},
}
RECOVERING = ("Cost 0", "Cost 0.001", "Cost 0.01", "Cost 0.1", "One option, cost 0", "`a2c`")
SHOWN = "Cost 0.003"  # Its first seed's options are drawn.


class Result(NamedTuple):
    """An entry per seed."""

    option_length: np.ndarray  # This and the next are from the last tenth of training.
    top_share: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    seconds: np.ndarray


def shortest_episodes(goal: tuple[int, ...]) -> float:
    """The least mean length that any policy can have, by value iteration."""
    steps, chances = np.zeros(len(PLACES)), SLIP / 3 + (1 - 4 * SLIP / 3) * np.eye(4)
    for _ in range(1000):
        steps = 1 + (steps[NEIGHBOURS] @ chances).min(axis=1)
        steps[PLACES.index(goal)] = 0
    return steps.sum() / (len(PLACES) - 1)


def run_of(name: str, task: str, options: argparse.Namespace, **settings: Any) -> canter.Run:
    label = "".join(letter for letter in name.lower() if letter.isalnum() or letter == ".")
    settings = {"algorithm": "option-critic", "seed": options.seed, **settings, **AGENTS[name]}
    return finish(options.out / f"{task}-{label}-{options.seed}", **settings)


def summarise(run: canter.Run) -> Result:
    rows = []
    for seed, played in zip(run.seeds, run.evaluations, strict=True):
        late = {name: column[-5:].mean() for name, column in run.metrics(seed).items()}
        top = max((x for name, x in late.items() if "option_share" in name), default=np.nan)
        seconds = float((run.path / f"seed-{seed}/timing.csv").read_text().split(",")[-1])
        scores = played.mean_return, played.lengths.mean(), seconds
        rows.append((late.get("option_length", np.nan), top, *scores))
    return Result(*np.transpose(rows))


def cost_row(name: str, rooms: Result, game: Result) -> str:
    def usage(result: Result) -> str:
        length, share = result.option_length.mean(), result.top_share.mean()
        return " | " if np.isnan(length) else f"**{length:.1f}** | {share:.0%}"

    each = ", ".join(f"{x:.3g}" for x in game.returns)
    cells = [usage(rooms), f"{rooms.returns.mean():.2f}", f"{np.median(rooms.lengths):.1f}"]
    cells += [f"{rooms.lengths.max():.1f}", usage(game), f"{game.returns.mean():.1f} ({each})"]
    return f"| {name} | {' | '.join(cells)} | {game.seconds.mean():.0f} |"


def lengths_after_move(run: canter.Run) -> tuple[np.ndarray, np.ndarray]:
    """Steps since the move, and each seed's steps per goal reached, in windows of 20,000."""
    edges, curves = np.arange(MOVE_AT - 100_000, MOVE_AT + AFTER_MOVE + 1, 20_000), []
    for episodes in map(run.episodes, run.seeds):
        goals = np.histogram(episodes["step"], edges, weights=episodes["return"])[0]
        curves.append(np.diff(edges) / np.maximum(goals, 1))
    return edges[1:] - MOVE_AT, np.array(curves)


def recovery_cell(goal: tuple[int, ...], steps: np.ndarray, curves: np.ndarray) -> str:
    near = (curves < 1.2 * shortest_episodes(goal)) & (steps > 0)
    taken = np.median([steps[seed].min() if seed.any() else np.inf for seed in near])
    median = f"{taken / 1000:.0f}k" if np.isfinite(taken) else "over 1M"
    return f"{near.any(axis=1).sum()} of {len(near)} | {median}"


def draw(results: dict[str, dict[str, Result]], recoveries: dict[Any, Any]) -> None:
    figure, panels = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
    scores = {"FourRooms": ("lengths", "episode length"), "Breakout": ("returns", "return")}
    for column, (task, (field, label)) in zip(panels.T, scores.items(), strict=False):
        shown = ("option_length", "option length"), (field, label)
        for panel, (part, title) in zip(column, shown, strict=True):
            seeds = np.array([getattr(results[task][f"Cost {cost}"], part) for cost in COSTS])
            places = list(map(str, COSTS))
            panel.plot(places, seeds, ".", color="0.7")
            panel.plot(places, seeds.mean(axis=1), "o-", label="option-critic")
            panel.fill_between(places, *np.transpose(list(map(interval, seeds))), alpha=0.2)
            panel.set(title=f"{task}: {title}", xlabel="deliberation cost")
            panel.set_ylim(bottom=0)
        for name, style in (("One option, cost 0", "--"), ("`a2c`", ":")):
            level = getattr(results[task][name], field).mean()
            panel.axhline(level, color="k", linestyle=style, label=name.strip("`"))
        panel.legend(fontsize=8)
    for panel, goal in zip(panels[:, 2], NEW_GOALS, strict=True):
        for name in RECOVERING:
            steps, curves = recoveries[name, goal]
            panel.plot(steps / 1000, np.median(curves, axis=0), label=name.strip("`"))
        panel.set(title=f"The goal moves to {goal}", xlabel="thousands of steps since")
        panel.set(yscale="log", ylabel="steps per goal, median seed")
    panels[0, 2].legend(fontsize=8)
    figure.savefig(DOCS / "deliberation.png", dpi=85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/deliberation"))
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    options = parser.parse_args()
    rooms = {"env": ROOMS, "seeds": 10, "steps": 500_000, "eval_episodes": 2000}
    game = {"env": GAME, "seeds": 3, "steps": 3_000_000, "eval_episodes": 100}
    recoveries = {}
    for goal in NEW_GOALS:
        moving = {"env_args": {"move_at": MOVE_AT, "new_goal": goal}, "steps": MOVE_AT + AFTER_MOVE}
        settings = rooms | moving | {"learning_rate_schedule": "constant"}
        for name in RECOVERING:
            run = run_of(name, "to-{}-{}".format(*goal), options, **settings)
            recoveries[name, goal] = lengths_after_move(run)
    results = {
        task: {name: summarise(run_of(name, task, options, **settings)) for name in AGENTS}
        for task, settings in (("FourRooms", rooms), ("Breakout", game))
    }
    lines = [
        f"Seeds from {options.seed}. {machine()}. No policy's mean episode in FourRooms is shorter "
        f"than **{shortest_episodes(FourRooms.goal):.2f}** steps.\n",
        "| Agent | FourRooms: option length | Top option's share | Return | Episode length, median "
        "| Worst seed | Breakout: option length | Top option's share | Return (each seed) "
        "| Seconds a seed |",
        f"|---{'|--:' * 9}|",
        *(cost_row(name, *(task[name] for task in results.values())) for name in AGENTS),
        "\n| Agent"
        + "".join(f" | Goal to {g}: seeds that recover | Median steps" for g in NEW_GOALS)
        + " |",
        f"|---{'|--:' * 4}|",
    ]
    for name in RECOVERING:
        cells = (recovery_cell(goal, *recoveries[name, goal]) for goal in NEW_GOALS)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    rewrite("option-critic.md", "deliberation.py", lines)
    draw(results, recoveries)
    canter.options(run_of(SHOWN, "FourRooms", options, **rooms), DOCS / "options.png", episodes=6)


if __name__ == "__main__":
    main()
