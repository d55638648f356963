"""Times whole sweeps: python benchmarks/sweeps.py [grid] [search] [ray] [memory]

Every time is of a whole process. Canter's include the winner's runs on fresh seeds.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peers
import tomli_w
from measure import SIDES, machine, whole_process
from sides.job import WORK
from speed import JAX_THREADS

import canter


def sweep(content: dict[str, Any], folder: Path, *options: str) -> tuple[float, list[float]]:
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "sweep.toml").write_text(tomli_w.dumps(content))
    words = [sys.executable, "-m", "canter", "sweep", "sweep.toml", "--out", "out", *options]
    return whole_process(words, folder)


def race(
    title: str, content: dict[str, Any], peer: str, script: str, modes: list[Any], folder: Path
) -> None:
    python, varied = peers.python_of(peer), content.get("grid") or content["search"]
    commands = [
        [python, SIDES / script, json.dumps(mode | {"settings": content}), "marks"]
        for mode in modes
    ]
    theirs = min(whole_process(command, folder)[0] for command in commands)
    work = {name: value for name, value in WORK["ppo"].items() if name not in varied}
    cold, warm = (sweep(work | content, folder)[0] for _ in range(2))
    print(
        f"| {title} | {cold:.1f} / {warm:.1f} | {theirs:.1f} "
        f"| **{theirs / cold:.2f}x** / {theirs / warm:.2f}x |"
    )


def grid(folder: Path) -> None:
    rates = {"learning_rate": np.geomspace(1e-4, 1e-2, 32).tolist()}
    content = {"env": "canter/CartPole-v1", "steps": 49 * 2048, "seeds": 4, "grid": rates}
    race(
        "32 rates x 4 seeds x 100k steps, against Rejax",
        content,
        "rejax",
        "run_rejax.py",
        JAX_THREADS[:2],
        folder,
    )


def search(folder: Path) -> None:
    """Neither side prunes, so that both take the same steps."""
    space = {"trials": 30, "prune": False, **canter.PPO.search_space}
    content = {"env": "CartPole-v1", "steps": 100_000, "search": space}
    title = "30 trials x 100k steps, against Stable-Baselines3 with Optuna"
    race(title, content, "optuna", "search_sb3.py", [{}], folder)


def ray(folder: Path) -> None:
    """A part of one leaves out the winner, whose runs would dilute the cost of starting."""
    content = {"env": "CartPole-v1", "steps": "8M", "grid": {"learning_rate": [1e-3, 2e-3]}}
    sweep(content | {"time_limit": 1}, folder, "--part", "1/1")  # Fills the cache.
    plain, on_ray = (
        sweep(content, folder, "--part", "1/1", *x)[0] for x in ((), ("--ray", "local"))
    )
    print(
        f"| Two trials on `--ray local`, against none | {on_ray:.1f} | {plain:.1f} "
        f"| {on_ray / plain - 1:+.1%} |"
    )


def memory(folder: Path) -> None:
    rates = {"learning_rate": np.geomspace(1e-4, 1e-2, 1000).tolist()}
    content = {"env": "canter/CartPole-v1", "steps": 256, "eval_episodes": 1, "grid": rates}
    for where, options in (("on threads", ()), ("on Ray", ("--ray", "local"))):
        seconds, sizes = sweep(content, folder, *options)
        half, end = (max(sizes[: int(share * len(sizes))]) for share in (0.5, 1))
        print(
            f"| 1,000 tiny trials {where} | {seconds:.1f} | "
            f"| driver: {half:.0f} MB halfway, {end:.0f} MB at the end |"
        )


if __name__ == "__main__":
    print(
        f"{machine()}\n\n| Work | Canter, s: cold / warm | Other, s | |\n|---|--:|--:|--:|",
        flush=True,
    )
    for part in (grid, search, ray, memory):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as temporary:
                part(Path(temporary))
