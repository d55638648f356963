"""Times what surrounds training: python benchmarks/whole_job.py [act] [report] [loggers]"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peers
from measure import SIDES, machine, whole_process

import canter

CANTER = [sys.executable, "-m", "canter"]
SEEDS, EPISODES = 100, 10**7


def act(folder: Path) -> None:
    subprocess.run([peers.python_of("canter"), SIDES / "with_sb3.py"], check=True)


def report(folder: Path) -> None:
    """Real policies, which it has to evaluate, and made-up episodes in the place of their logs."""
    rng, each = np.random.default_rng(0), EPISODES // SEEDS
    run = canter.train("ppo", "canter/CartPole-v1", steps=each, out=folder / "run", progress=False)
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace("seeds = 1\n", f"seeds = {SEEDS}\n"))
    for seed in range(SEEDS):
        place = run.path / f"seed-{seed}"
        if seed:
            shutil.copytree(run.path / "seed-0", place)
        table = np.c_[1 : each + 1, rng.normal(np.linspace(20, 500, each), 30), np.ones(each)]
        np.savetxt(
            place / "episodes.csv", table, "%d,%.7g,%d", header="step,return,length", comments=""
        )
    for title in ("the first time", "again"):
        seconds, sizes = whole_process([*CANTER, "report", "run", "--out", "a.html"], folder)
        page = (folder / "a.html").stat().st_size / 1e6
        print(
            f"| Report on {SEEDS} seeds and {EPISODES:,} episodes, {title} | {seconds:.1f} s "
            f"| {max(sizes):.0f} MB | page of {page:.2f} MB |"
        )


def loggers(folder: Path) -> None:
    """A run has fifty rows however long it is, so a short one shows the cost with least noise."""
    os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    train = [*CANTER, "train", "ppo", "CartPole-v1", "--steps", "300k", "--loggers"]
    whole_process(train, folder)  # Fills the cache.
    times: dict[str, list[float]] = {"": [], "tensorboard": [], "wandb": []}
    for _ in range(5):
        for name, seconds in times.items():
            seconds.append(whole_process([*train, *name.split()], folder)[0])
    plain = statistics.median(times.pop(""))
    for name, seconds in times.items():
        logged = statistics.median(seconds)
        cells = f"{logged:.1f} s | {plain:.1f} s without | {logged - plain:+.1f} s"
        print(f"| 300k steps of `CartPole-v1` with `{name}` | {cells} |")


if __name__ == "__main__":
    print(f"{machine()}\n\n| Work | Canter | Beside it | |\n|---|--:|--:|--:|", flush=True)
    for part in (act, report, loggers):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as temporary:
                part(Path(temporary))
