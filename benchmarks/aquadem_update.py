"""Times both phases of AQuaDem's `paper` at Door's sizes: python benchmarks/aquadem_update.py

It also loads a million demonstration rows. Only the arithmetic of the gradient steps is counted,
while the time includes acting, drawing batches and the optimiser.
"""

import itertools
import statistics
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
from measure import machine, peak

import canter
from canter.demos.loading import load_demos
from canter.demos.settings import Needs
from canter.envs.describe import describe

OBSERVED, ACTIONS, BATCH, PRETRAINING, STEPS, ROWS = 39, 28, 256, 2000, 3000, 10**6


class Sized:
    """Door's spaces, and no physics."""

    observation_space = gymnasium.spaces.Box(-1, 1, (OBSERVED,))
    action_space = gymnasium.spaces.Box(-1, 1, (ACTIONS,))
    max_episode_steps = 200

    def reset(self, key: Any) -> Any:
        return 0, np.ones(OBSERVED, np.float32), {}

    def step(self, state: Any, action: Any, key: Any) -> Any:
        return 0, action[np.arange(OBSERVED) % ACTIONS], action[0], False, False, {}


def write_demos(path: Path, rows: int) -> int:
    """Returns their bytes."""
    rng, widths = np.random.default_rng(0), {"observations": OBSERVED, "actions": ACTIONS}
    arrays = {
        name: rng.random((rows, n), np.float32) for name, n in (widths | {"rewards": 1}).items()
    }
    arrays |= {"terminals": np.zeros(rows, bool), "timeouts": np.arange(rows) % 200 == 199}
    np.savez(path, **arrays)
    return sum(array.nbytes for array in arrays.values())


def operations(layers: list[tuple[int, int]], passes: int) -> float:
    """GFLOP. One of the passes is the gradient on the inputs, which the first layer lacks."""
    sizes = [inputs * outputs for inputs, outputs in layers]
    return 2 * BATCH * (passes * sum(sizes) - sizes[0]) / 1e9


def time_phases(folder: Path) -> tuple[float, float]:
    """Seconds per gradient step."""
    write_demos(folder / "small.npz", 7000)
    settings = {"preset": "paper", "pretrain_steps": PRETRAINING, "steps": STEPS, "log_every": 200}
    canter.train("aquadem", Sized(), demos=folder / "small.npz", out=folder / "run", **settings)
    steps, seconds = np.loadtxt(folder / "run/seed-0/timing.csv", delimiter=",", skiprows=1).T
    rates = (np.diff(seconds) / np.diff(steps))[steps[:-1] > 1000]
    return seconds[0] / PRETRAINING, statistics.median(rates)


def time_loading(path: Path) -> tuple[float, float]:
    """Seconds, and the most memory that it added, as a multiple of the arrays' size."""
    size, process, done = write_demos(path, ROWS), psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            seen.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    started, spec = time.perf_counter(), describe(Sized.observation_space, Sized.action_space)
    demos = load_demos(str(path), spec, Needs(transitions=True, rewards=True))
    demos.action.block_until_ready()
    seen.append(process.memory_info().rss)
    done.set()
    return time.perf_counter() - started, (max(seen) - seen[0]) / size


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        times, best = time_phases(Path(folder)), peak()
        loading, memory = time_loading(Path(folder, "large.npz"))
    work = {  # The Q-network also passes two observations through its target.
        "Candidates": operations([(OBSERVED, 256), *[(256, 256), (256, ACTIONS)] * 10], 3),
        "Q-learning": operations(list(itertools.pairwise([OBSERVED, 512, 512, 256, 10])), 5),
    }
    print(f"{machine()}. The peak is {best:.0f} GFLOP/s.\n")
    print("| Phase | ms per gradient step | GFLOP/s | Of the peak |\n|---|--:|--:|--:|")
    for (name, count), seconds in zip(work.items(), times, strict=True):
        rate = count / seconds
        print(f"| {name} | {1000 * seconds:.2f} | {rate:.0f} | **{rate / best:.0%}** |")
    print(f"\n{ROWS:,} rows load in {loading:.1f} s, and add {memory:.2f} times their size.")


if __name__ == "__main__":
    main()
